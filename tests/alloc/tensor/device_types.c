/* Devices other than CUDA's, from a custom allocator to DLPack and back. */
#include "alloc/tensor/dlpack.h"
#include "tests/support/conformance.h"

enum { OPENCL = 4, METAL = 8, UNKNOWN_TO_US = 200 };

static _Alignas(256) char storage[256];

static void *give_storage(void *context, size_t size, size_t alignment, ta_stream stream) {
    (void)context, (void)size, (void)alignment, (void)stream;
    return storage;
}

static void keep_storage(void *context, void *ptr, ta_stream stream) {
    (void)context, (void)ptr, (void)stream;
}

static ta_allocator_spec spec_of(ta_memory_kind kind, int device_type) {
    return (ta_allocator_spec){.struct_size = sizeof(ta_allocator_spec),
                               .name = "accelerator",
                               .kind = kind,
                               .device = 5,
                               .allocate = give_storage,
                               .deallocate = keep_storage,
                               .device_type = device_type};
}

static void assert_exported_as(ta_buffer *buffer, struct dl_device expected) {
    cr_assert(buffer, "%s", ta_error_message());
    cr_assert_eq(ta_buffer_describe(buffer)->device_type, expected.device_type);
    struct dl_versioned *versioned = (struct dl_versioned *)ta_buffer_to_dlpack(buffer);
    struct dl_legacy *legacy = (struct dl_legacy *)ta_buffer_to_dlpack_legacy(buffer);
    cr_assert(!memcmp(&versioned->dl_tensor.device, &expected, sizeof expected));
    cr_assert(!memcmp(&legacy->dl_tensor.device, &expected, sizeof expected));
    legacy->deleter(legacy);
    cr_assert_eq(ta_buffer_from_dlpack((struct DLManagedTensorVersioned *)versioned), buffer);
    ta_buffer_release(buffer);
    ta_buffer_release(buffer);
}

static ta_buffer *scalar_from(ta_allocator_spec spec) {
    ta_allocator *allocator = limit_over(ta_allocator_new(&spec, NULL));
    ta_buffer *buffer = ta_buffer_new(allocator, NULL, TA_DTYPE_FLOAT32, NULL, 0);
    ta_release(allocator);
    return buffer;
}

Test(device_types, reach_dlpack_through_wrappers) {
    static const struct {
        ta_memory_kind kind;
        int device_type;
        struct dl_device exported;
    } cases[] = {
        {TA_MEMORY_DEVICE, 0, {DL_CUDA, 5}},
        {TA_MEMORY_DEVICE, DL_CUDA, {DL_CUDA, 5}},
        {TA_MEMORY_DEVICE, DL_ROCM, {DL_ROCM, 5}},
        {TA_MEMORY_DEVICE, METAL, {METAL, 5}},
        {TA_MEMORY_DEVICE, UNKNOWN_TO_US, {UNKNOWN_TO_US, 5}},
        {TA_MEMORY_PINNED, 0, {DL_CUDA_HOST, 0}},
        {TA_MEMORY_PINNED, DL_CUDA, {DL_CUDA_HOST, 0}},
        {TA_MEMORY_PINNED, DL_ROCM, {DL_ROCM_HOST, 0}},
        {TA_MEMORY_PINNED, DL_ONEAPI, {DL_CPU, 0}},
        {TA_MEMORY_HOST, -1, {DL_CPU, 0}},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_exported_as(scalar_from(spec_of(cases[i].kind, cases[i].device_type)),
                           cases[i].exported);
    }
}

Test(device_types, are_cuda_where_nothing_says_otherwise) {
    ta_allocator_spec older = spec_of(TA_MEMORY_DEVICE, DL_ROCM);
    older.struct_size = offsetof(ta_allocator_spec, device_type);
    assert_exported_as(scalar_from(older), (struct dl_device){DL_CUDA, 5});
    assert_exported_as(
        ta_buffer_wrap(TA_MEMORY_DEVICE, 1, TA_DTYPE_INT8, NULL, 0, storage, 1, NULL, NULL),
        (struct dl_device){DL_CUDA, 1});
}

Test(device_types, must_name_a_device) {
    static const int bad[] = {-1, DL_CPU, DL_CUDA_HOST, DL_ROCM_HOST, 256};
    for (size_t i = 0; i < COUNT(bad); i++) {
        ta_allocator_spec spec = spec_of(i % 2 ? TA_MEMORY_DEVICE : TA_MEMORY_PINNED, bad[i]);
        cr_assert_null(ta_allocator_new(&spec, NULL));
        assert_error(TA_ERROR_INVALID_ARGUMENT, "bad device type");
    }
}

Test(device_types, are_imported_where_the_pointer_is_an_address) {
    const struct dl_device devices[] = {{DL_ROCM, 3}, {DL_ONEAPI, 1}, {DL_ROCM_HOST, 0}};
    struct dl_legacy managed = {
        .dl_tensor = {.data = storage, .dtype = {DL_FLOAT, 32, 1}, .byte_offset = 8}};
    for (size_t i = 0; i < COUNT(devices); i++) {
        managed.dl_tensor.device = devices[i];
        ta_buffer *buffer = ta_buffer_from_dlpack_legacy((struct DLManagedTensor *)&managed);
        const ta_buffer_info *info = ta_buffer_describe(buffer);
        bool is_pinned = devices[i].device_type == DL_ROCM_HOST;
        cr_assert(info && info->data == storage + 8);
        cr_assert_eq(info->kind, is_pinned ? TA_MEMORY_PINNED : TA_MEMORY_DEVICE);
        assert_exported_as(buffer, devices[i]);
    }
    managed.dl_tensor.device.device_type = OPENCL;
    cr_assert_null(ta_buffer_from_dlpack_legacy((struct DLManagedTensor *)&managed));
    assert_error(TA_ERROR_UNSUPPORTED, "device type 4");
}
