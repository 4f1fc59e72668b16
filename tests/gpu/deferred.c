/* A race that the public calls cannot be made to run on demand. */
#include "gpu/deferred.h"
#include "tests/gpu/program.h"

static size_t releases;

static void count_release(struct deferred_free *entry) {
    (void)entry;
    releases++;
}

/* Stands for another thread's free. It makes no driver call. */
static void add_meanwhile(void *entry) {
    deferred_add(entry, &(struct stream){.state = STREAM_ABSENT});
}

Test(gpu_deferred, a_synchronisation_does_not_cover_a_buffer_freed_during_it) {
    static struct deferred_free entry = {.size = 1, .release = count_release};
    cr_assert_eq(device_open(0, &entry.device), TA_OK);
    uses_require_sync(&entry.uses, device_bit(entry.device));
    CUDA(cuLaunchHostFunc(new_stream(0), add_meanwhile, &entry));
    cr_assert(deferred_synchronise(device_bit(entry.device)) && deferred_any(entry.device));
    assert_size(releases, 0);
    cr_assert(deferred_synchronise(device_bit(entry.device)));
    assert_size(releases, 1);
}
