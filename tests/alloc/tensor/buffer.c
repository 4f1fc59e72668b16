#include "alloc/tensor/dlpack.h"
#include "tests/support/support.h"

static const int64_t SHAPE[] = {2, 3, 4};
enum { SIZE = 2 * 3 * 4 * sizeof(float) };

/* The caller's memory, and how it was given back. */
static struct {
    char bytes[SIZE + 8];
    atomic_int calls;
    void *data;
    size_t len;
} owner;

static void give_back(void *data, size_t len, void *arg) {
    CHECK(arg == &owner);
    owner.calls++;
    owner.data = data;
    owner.len = len;
    ta_set_error(TA_ERROR_IO, "the deallocator's own business");
}

static ta_buffer *wrap(ta_dtype dtype, const int64_t *shape, size_t rank, size_t len) {
    return ta_buffer_wrap(TA_MEMORY_HOST, -1, dtype, shape, rank, owner.bytes, len, give_back,
                          &owner);
}

static void assert_refused(const ta_buffer *buffer, ta_error code, const char *words) {
    cr_assert_null(buffer);
    assert_error(code, words);
    cr_assert_eq(atomic_exchange(&owner.calls, 0), 1, "%s", words);
}

Test(buffer, tells_what_it_is_and_keeps_its_allocator_alive) {
    struct user_base base = {.kind = TA_MEMORY_DEVICE, .device = 3};
    ta_allocator *device = user_base_new(&base);
    int64_t shape[] = {2, 3, 4};
    ta_buffer *buffer = ta_buffer_new(device, "op", TA_DTYPE_FLOAT32, shape, 3);
    ta_release(device);
    shape[0] = 9;

    const ta_buffer_info *info = ta_buffer_describe(buffer);
    cr_assert(info->data && info->rank == 3 && !memcmp(info->shape, SHAPE, sizeof SHAPE));
    cr_assert(info->dtype == TA_DTYPE_FLOAT32 && !info->read_only);
    cr_assert(info->kind == TA_MEMORY_DEVICE && info->device == 3);
    assert_size(info->size, SIZE);
    cr_assert(ta_buffer_record_stream(buffer, &base) == TA_OK && base.last_stream == &base);

    ta_buffer_release(ta_buffer_retain(buffer));
    assert_size(base.live_bytes, SIZE);
    ta_buffer_release(buffer);
    cr_assert(base.destroyed);
}

Test(buffer, may_be_a_scalar_or_empty) {
    ta_buffer *scalar = ta_buffer_new(ta_host(), NULL, TA_DTYPE_COMPLEX128, NULL, 0);
    assert_size(ta_buffer_describe(scalar)->size, 16);
    ta_buffer *empty =
        ta_buffer_copy(ta_host(), NULL, TA_DTYPE_INT8, (int64_t[]){5, 0}, 2, NULL, 0);
    cr_assert(ta_buffer_describe(empty)->size == 0 && !ta_buffer_describe(empty)->data);
    ta_buffer_release(scalar);
    ta_buffer_release(empty);
}

Test(buffer, is_held_by_its_op_in_a_profile) {
    ta_allocator *profiled = ta_profiled_new(ta_host());
    ta_profile *profile = ta_profile_begin(NULL);
    ta_buffer *buffer = ta_buffer_new(profiled, "embedding", TA_DTYPE_FLOAT32, SHAPE, 3);
    char *json = ta_profile_json(profile);
    char *holders = strstr(json, "live_at_peak");
    *strchr(holders, ']') = '\0';
    cr_assert(strstr(holders, "\"embedding\"") && strstr(holders, "96"), "%s", holders);
    free(json);
    ta_buffer_release(buffer);
    ta_profile_free(profile);
    ta_release(profiled);
}

Test(buffer, copies_exactly_its_size) {
    char bytes[SIZE] = "some bytes";
    bytes[SIZE - 1] = 7;
    ta_buffer *buffer = ta_buffer_copy(ta_host(), "op", TA_DTYPE_FLOAT32, SHAPE, 3, bytes, SIZE);
    void *data = ta_buffer_describe(buffer)->data;
    cr_assert(ta_owns(ta_host(), data) && !memcmp(data, bytes, SIZE));
    ta_buffer_release(buffer);

    cr_assert_null(ta_buffer_copy(ta_host(), "op", TA_DTYPE_FLOAT16, SHAPE, 3, bytes, SIZE));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "length is 96 bytes, but the dtype and shape make 48");
    cr_assert_null(ta_buffer_copy(ta_host(), "op", TA_DTYPE_FLOAT32, SHAPE, 3, NULL, SIZE));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "data is NULL");
    struct user_base base = {.kind = TA_MEMORY_DEVICE};
    ta_allocator *device = user_base_new(&base);
    cr_assert_null(ta_buffer_copy(device, "op", TA_DTYPE_FLOAT32, SHAPE, 3, bytes, SIZE));
    assert_error(TA_ERROR_UNSUPPORTED, "device memory");
    ta_release(device);
}

static void share_and_release(size_t index, void *buffer) {
    (void)index;
    for (int i = 0; i < 1000; i++) {
        ta_buffer_release(ta_buffer_from_dlpack(ta_buffer_to_dlpack(buffer)));
    }
    CHECK(owner.calls == 0);
    ta_buffer_release(buffer);
}

Test(buffer, calls_the_deallocator_once_at_the_last_release_on_any_thread) {
    ta_buffer *buffer = wrap(TA_DTYPE_FLOAT32, SHAPE, 3, SIZE + 8);
    cr_assert(ta_buffer_describe(buffer)->data == owner.bytes);
    assert_size(ta_buffer_describe(buffer)->size, SIZE);
    for (int i = 1; i < 4; i++) {
        ta_buffer_retain(buffer);
    }
    run_threads(4, share_and_release, buffer);
    cr_assert(owner.calls == 1 && owner.data == owner.bytes && owner.len == SIZE + 8);
}

Test(buffer, calls_the_deallocator_at_once_when_it_refuses) {
    const ta_error invalid = TA_ERROR_INVALID_ARGUMENT;
    assert_refused(wrap(TA_DTYPE_FLOAT32, SHAPE, 3, SIZE - 1), invalid, "length is 95 bytes");
    cr_assert(owner.data == owner.bytes && owner.len == SIZE - 1);
    assert_refused(wrap(0, SHAPE, 3, SIZE), invalid, "unknown dtype 0");
    assert_refused(wrap((ta_dtype)-1, SHAPE, 3, SIZE), invalid, "unknown dtype -1");
    assert_refused(wrap(TA_DTYPE_INT8, NULL, 1, SIZE), invalid, "shape is NULL");
    assert_refused(wrap(TA_DTYPE_INT8, SHAPE, TA_MAX_RANK + 1, SIZE), invalid, "rank 65");
    assert_refused(wrap(TA_DTYPE_INT8, (int64_t[]){2, -1}, 2, SIZE), invalid, "negative extent -1");

    const int64_t wraps_to_zero[] = {0, INT64_C(1) << 32, INT64_C(1) << 32};
    assert_refused(wrap(TA_DTYPE_INT8, wraps_to_zero + 1, 2, SIZE), TA_ERROR_OVERFLOW, "axis 1");
    assert_refused(wrap(TA_DTYPE_INT8, wraps_to_zero, 3, SIZE), TA_ERROR_OVERFLOW, "axis 2");
    assert_refused(wrap(TA_DTYPE_INT16, (int64_t[]){INT64_MAX}, 1, SIZE_MAX), TA_ERROR_OVERFLOW,
                   "overflow");

    const int places[][2] = {{TA_MEMORY_HOST, 0}, {TA_MEMORY_DEVICE, -1}, {7, 0}};
    const char *causes[] = {"host memory has device -1", "ordinal -1", "memory kind 7"};
    for (size_t i = 0; i < COUNT(places); i++) {
        assert_refused(ta_buffer_wrap((ta_memory_kind)places[i][0], places[i][1], TA_DTYPE_INT8,
                                      SHAPE, 3, owner.bytes, SIZE, give_back, &owner),
                       invalid, causes[i]);
    }
}

Test(buffer, takes_null_for_an_error_or_for_nothing) {
    cr_assert(!ta_buffer_retain(NULL) && !ta_buffer_describe(NULL));
    ta_buffer_release(NULL);
    cr_assert_null(ta_buffer_new(NULL, "op", TA_DTYPE_INT8, SHAPE, 3));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "allocator is NULL");
    cr_assert(!ta_buffer_to_dlpack(NULL) && !ta_buffer_to_dlpack_legacy(NULL));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "buffer is NULL");
    cr_assert(!ta_buffer_from_dlpack(NULL) && !ta_buffer_from_dlpack_legacy(NULL));
    assert_error(TA_ERROR_INVALID_ARGUMENT, "tensor is NULL");
}

/* ---- DLPack ---- */

Test(dlpack, memory_returns_to_its_tracker_when_the_last_consumer_lets_go) {
    struct user_base base = {.kind = TA_MEMORY_DEVICE, .device = 1};
    ta_allocator *device = user_base_new(&base);
    ta_tracker *tracker = ta_tracker_new(device);
    ta_release(device);
    ta_buffer *buffer =
        ta_buffer_new(ta_tracker_allocator(tracker), "op", TA_DTYPE_FLOAT32, SHAPE, 3);
    assert_size(ta_tracker_finish(tracker).requested.live, SIZE);
    struct dl_versioned *versioned = (struct dl_versioned *)ta_buffer_to_dlpack(buffer);
    struct dl_legacy *legacy = (struct dl_legacy *)ta_buffer_to_dlpack_legacy(buffer);

    cr_assert(versioned->version.major == 1 && versioned->flags == 0);
    const struct dl_tensor *tensors[] = {&versioned->dl_tensor, &legacy->dl_tensor};
    for (size_t i = 0; i < COUNT(tensors); i++) {
        const struct dl_tensor *tensor = tensors[i];
        cr_assert(tensor->data == ta_buffer_describe(buffer)->data && tensor->byte_offset == 0);
        cr_assert(tensor->device.device_type == DL_CUDA && tensor->device.device_id == 1);
        cr_assert(tensor->dtype.code == DL_FLOAT && tensor->dtype.bits == 32);
        cr_assert(tensor->ndim == 3 && !memcmp(tensor->shape, SHAPE, sizeof SHAPE));
        cr_assert(!memcmp(tensor->strides, (int64_t[]){12, 4, 1}, sizeof SHAPE));
    }
    ta_buffer_release(buffer);
    versioned->deleter(versioned);
    assert_size(base.live_bytes, SIZE);
    legacy->deleter(legacy);
    cr_assert(base.destroyed);
}

static void delete_versioned(struct dl_versioned *self) { give_back(self, 0, &owner); }
static void delete_legacy(struct dl_legacy *self) { give_back(self, 0, &owner); }

static struct dl_versioned produce(void) {
    struct dl_tensor tensor = {owner.bytes,      {DL_CPU, 0}, 3, {DL_FLOAT, 32, 1},
                               (int64_t *)SHAPE, NULL,        8};
    return (struct dl_versioned){{1, 99}, NULL, delete_versioned, 0, tensor};
}

static ta_buffer *import(struct dl_versioned *managed) {
    return ta_buffer_from_dlpack((struct DLManagedTensorVersioned *)managed);
}

Test(dlpack, imports_each_kind_of_memory_and_exports_it_alike) {
    const struct dl_device devices[] = {{DL_CPU, 0}, {DL_CUDA_HOST, 0}, {DL_CUDA, 2}};
    for (int kind = TA_MEMORY_HOST; kind <= TA_MEMORY_DEVICE; kind++) {
        struct dl_legacy managed = {produce().dl_tensor, NULL, delete_legacy};
        managed.dl_tensor.device = devices[kind];
        ta_buffer *buffer = ta_buffer_from_dlpack_legacy((struct DLManagedTensor *)&managed);
        const ta_buffer_info *info = ta_buffer_describe(buffer);
        cr_assert(info->data == owner.bytes + 8 && info->size == SIZE);
        cr_assert((int)info->kind == kind && info->device == (kind == TA_MEMORY_DEVICE ? 2 : -1));

        struct dl_versioned *again = (struct dl_versioned *)ta_buffer_to_dlpack(buffer);
        cr_assert(!memcmp(&again->dl_tensor.device, &devices[kind], sizeof *devices));
        ta_buffer_release(buffer);
        cr_assert_eq(owner.calls, kind);
        again->deleter(again);
        cr_assert(owner.calls == kind + 1 && owner.data == &managed);
    }
}

Test(dlpack, keeps_a_tensor_read_only) {
    struct dl_versioned managed = produce();
    managed.flags = DL_READ_ONLY;
    managed.deleter = NULL;
    ta_buffer *buffer = import(&managed);
    struct dl_versioned *again = (struct dl_versioned *)ta_buffer_to_dlpack(buffer);
    cr_assert(ta_buffer_describe(buffer)->read_only && again->flags == DL_READ_ONLY);
    cr_assert_null(ta_buffer_to_dlpack_legacy(buffer));
    assert_error(TA_ERROR_UNSUPPORTED, "read-only");
    cr_assert(import(again) == buffer);
    ta_buffer_release(buffer);
    ta_buffer_release(buffer);
}

Test(dlpack, ignores_the_stride_of_an_axis_of_one) {
    struct dl_versioned managed = produce();
    managed.dl_tensor.shape = (int64_t[]){2, 1, 4};
    managed.dl_tensor.strides = (int64_t[]){4, -77, 1};
    ta_buffer *buffer = import(&managed);
    cr_assert_not_null(buffer);
    ta_buffer_release(buffer);
}

#define assert_import_refused(change, code, words)                                                 \
    do {                                                                                           \
        struct dl_versioned managed = produce();                                                   \
        managed.change;                                                                            \
        assert_refused(import(&managed), code, words);                                             \
    } while (0)

Test(dlpack, deletes_at_once_what_it_refuses) {
    int64_t column_major[] = {1, 2, 6};
    assert_import_refused(dl_tensor.strides = column_major, TA_ERROR_UNSUPPORTED,
                          "axis 2 has stride 6, not 1");
    assert_import_refused(version.major = 2, TA_ERROR_UNSUPPORTED, "DLPack 2.99");
    assert_import_refused(dl_tensor.dtype.lanes = 4, TA_ERROR_UNSUPPORTED, "4 lanes");
    assert_import_refused(dl_tensor.dtype.bits = 4, TA_ERROR_UNSUPPORTED, "4 bits");
    assert_import_refused(dl_tensor.device.device_type = 8, TA_ERROR_UNSUPPORTED, "device type 8");
    assert_import_refused(dl_tensor.ndim = -1, TA_ERROR_INVALID_ARGUMENT, "rank -1");
    assert_import_refused(dl_tensor.data = NULL, TA_ERROR_INVALID_ARGUMENT, "data is NULL");
}
