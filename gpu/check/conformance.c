/* The contract of allocator.h, on each device and each of its allocators. */
#include "check.h"

static const size_t sizes[] = {4, 252, 256, 260, 4 * KIB + 4, 300 * KIB, 2 * MIB + 4, 40 * MIB};
static const size_t alignments[] = {0, 512, 64 * KIB};

enum { BUFFERS = COUNT_OF(sizes) * COUNT_OF(alignments), DEVICE_ALIGNMENT = 256 };

static size_t size_of(size_t buffer) { return sizes[buffer % COUNT_OF(sizes)]; }

static size_t live_bytes(ta_allocator *allocator) {
    ta_stats stats = {.struct_size = sizeof stats};
    EXPECT(ta_get_stats(allocator, &stats) == TA_OK, "%s", ta_error_message());
    return stats.live_bytes;
}

static void expect_refusal(ta_allocator *allocator, size_t size, size_t alignment, ta_error code) {
    EXPECT(!ta_alloc(allocator, size, alignment) && ta_error_code() == code,
           "%s: %zu bytes aligned to %zu did not give NULL and error %d",
           ta_allocator_name(allocator), size, alignment, code);
}

/* All are alive at once, each with its own pattern, so an overlap shows. */
static void hold_buffers(ta_allocator *allocator, CUstream stream) {
    const char *name = ta_allocator_name(allocator);
    void *buffers[BUFFERS];
    for (uint32_t i = 0; i < BUFFERS; i++) {
        size_t alignment = alignments[i / COUNT_OF(sizes)];
        buffers[i] = required(ta_alloc(allocator, size_of(i), alignment));
        EXPECT((uintptr_t)buffers[i] % (alignment ? alignment : DEVICE_ALIGNMENT) == 0,
               "%s: %p is not aligned as asked", name, buffers[i]);
        EXPECT(ta_owns(allocator, buffers[i]), "%s disowns its buffer", name);
        EXPECT(ta_allocated_size(allocator, buffers[i]) >= size_of(i), "%s: a buffer is too small",
               name);
        fill(buffers[i], size_of(i), i + 1, stream);
    }
    CU(cuStreamSynchronize, stream);
    for (uint32_t i = 0; i < BUFFERS; i++) {
        expect_filled(buffers[i], size_of(i), i + 1, name);
    }
    for (size_t i = 0; i < BUFFERS; i++) {
        ta_free(allocator, buffers[i]);
    }
}

static void conform(ta_allocator *allocator, int device, CUstream stream) {
    const char *name = ta_allocator_name(allocator);
    EXPECT(ta_allocator_kind(allocator) == TA_MEMORY_DEVICE &&
               ta_allocator_device(allocator) == device,
           "%s does not say that it is on device %d", name, device);
    EXPECT(!ta_owns(allocator, &device), "%s claims a host address", name);
    expect_refusal(allocator, 0, 0, TA_OK);
    expect_refusal(allocator, KIB, 3, TA_ERROR_INVALID_ARGUMENT);
    expect_refusal(allocator, SIZE_MAX, 0, TA_ERROR_OVERFLOW);
    hold_buffers(allocator, stream);
    hold_buffers(allocator, stream); /* now in memory that is reused */
    EXPECT(live_bytes(allocator) == 0, "%s counts live bytes after the last free", name);
    ta_trim(allocator);
}

static void conform_tracked(int device, CUstream stream) {
    ta_tracker *tracker = required(ta_tracker_new(required(ta_cuda(device))));
    conform(ta_tracker_allocator(tracker), device, stream);
    size_t held = 0;
    for (size_t i = 0; i < BUFFERS; i++) {
        held += size_of(i);
    }
    ta_usage usage = ta_tracker_finish(tracker).requested;
    EXPECT(usage.total == 2 * held && usage.peak == held && usage.live == 0,
           "a tracker counts a peak of %zu and a total of %zu for %zu bytes held twice", usage.peak,
           usage.total, held);
}

void check_conformance(int devices) {
    for (int device = 0; device < devices; device++) {
        use_device(device);
        CUstream stream = new_stream();
        conform(required(ta_cuda(device)), device, stream);
        conform_tracked(device, stream);
        for (int ordered = 0; ordered <= 1; ordered++) {
            ta_cuda_pool_options options = TA_CUDA_POOL_OPTIONS_INIT;
            options.stream_ordered = ordered;
            ta_allocator *pool = required(ta_cuda_pool_new(device, &options));
            conform(pool, device, stream);
            ta_release(pool);
        }
    }
}
