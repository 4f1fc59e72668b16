/* Buffers, DLPack and the log, with each request for memory failing in turn. */
#include "alloc/tensor/dlpack.h"
#include "tests/faults/inject.h"
#include "tests/support/support.h"

static const int64_t SHAPE[] = {4};
static char bytes[4];
static size_t position, refusals, lent, given_back;

static bool refused(const void *result) {
    if (!result) {
        CHECK(fault_has_struck() && ta_error_code() == TA_ERROR_OUT_OF_MEMORY);
        ta_set_error(TA_OK, "%s", "");
        refusals++;
        fault_heal();
    }
    return !result;
}

#define RETRIED(result, call) CHECK(!refused((result) = (call)) || ((result) = (call)))

static void give_back(void *data, size_t len, void *arg) {
    (void)data, (void)len, (void)arg;
    given_back++;
}

static void delete_tensor(struct dl_legacy *self) { give_back(self, 0, NULL); }

static ta_buffer *wrap(void) {
    lent++;
    return ta_buffer_wrap(TA_MEMORY_HOST, -1, TA_DTYPE_INT8, SHAPE, 1, bytes, 4, give_back, NULL);
}

static ta_buffer *import(void) {
    static struct dl_legacy tensor = {
        {bytes, {DL_CPU, 0}, 1, {DL_INT, 8, 1}, (int64_t *)SHAPE, NULL, 0}, NULL, delete_tensor};
    lent++;
    return ta_buffer_from_dlpack_legacy((struct DLManagedTensor *)&tensor);
}

/* On a thread of its own, which has had no fault yet. */
static void run_program(size_t thread, void *out) {
    (void)thread;
    enum { ALLOCATED = 10 }; /* more than the log has room for at first */
    long outstanding = fault_outstanding();
    struct user_base base = {0};
    ta_allocator *upstream = user_base_new(&base);
    refusals = 0;

    fault_plan(position, true);
    ta_allocator *log = NULL;
    RETRIED(log, ta_logged_new(upstream, out));
    ta_buffer *buffers[ALLOCATED + 2];
    for (size_t i = 0; i < ALLOCATED; i += 2) {
        RETRIED(buffers[i], ta_buffer_new(log, "op", TA_DTYPE_INT8, SHAPE, 1));
        RETRIED(buffers[i + 1], ta_buffer_copy(log, "op", TA_DTYPE_INT8, SHAPE, 1, bytes, 4));
    }
    RETRIED(buffers[ALLOCATED], wrap());
    RETRIED(buffers[ALLOCATED + 1], import());
    struct DLManagedTensorVersioned *versioned = NULL;
    struct DLManagedTensor *legacy = NULL;
    RETRIED(versioned, ta_buffer_to_dlpack(buffers[0]));
    RETRIED(legacy, ta_buffer_to_dlpack_legacy(buffers[ALLOCATED]));
    bool struck = fault_has_struck();
    fault_plan(SIZE_MAX, false);

    CHECK(refusals == struck && base.live_bytes == 4 * ALLOCATED && lent - given_back == 2);
    ta_buffer_release(ta_buffer_from_dlpack(versioned));
    ta_buffer_release(ta_buffer_from_dlpack_legacy(legacy));
    for (size_t i = 0; i < COUNT(buffers); i++) {
        ta_buffer_release(buffers[i]);
    }
    ta_release(log);
    ta_release(upstream);
    CHECK(base.destroyed && lent == given_back && fault_outstanding() == outstanding);
}

Test(buffer_faults, each_refusal_is_clean_and_gives_lent_memory_back_once) {
    FILE *out = fopen("/dev/null", "we");
    CHECK(out);
    do {
        run_threads(1, run_program, out);
        position++;
    } while (refusals > 0);
    cr_assert_geq(position, 26);
    (void)fclose(out);
}
