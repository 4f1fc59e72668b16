/* The CPU writes outside stream order, so a pinned buffer must not come back while a queued copy
 * has yet to read it. */
#include "check.h"

#include <string.h>

enum { ORIGINAL_BYTE = 0x5a, ORIGINAL = 0x5a5a5a5a, REUSERS = 4 };
#define SIZE (3 * MIB)

void check_pinned(int devices) {
    (void)devices;
    use_device(0);
    ta_allocator *pinned = required(ta_cuda_pinned());
    CUstream stream = new_stream();
    void *result = required(ta_alloc(required(ta_cuda(0)), SIZE, 0));
    void *freed = required(ta_alloc_async(pinned, SIZE, 0, stream));
    size_t occupied = ta_allocated_size(pinned, freed);
    EXPECT(occupied >= SIZE && occupied < 4 * MIB, "3 MiB take %zu bytes", occupied);

    memset(freed, ORIGINAL_BYTE, SIZE);
    slow_fill(result, SIZE, 0, stream);
    CU(cuMemcpyHtoDAsync, (CUdeviceptr)result, freed, SIZE, stream);
    ta_free_async(pinned, freed, stream);
    for (size_t i = 0; i < REUSERS; i++) {
        memset(required(ta_alloc_async(pinned, SIZE, 0, stream)), 0xff, SIZE);
    }
    CU(cuStreamSynchronize, stream);
    expect_filled(result, SIZE, ORIGINAL, "a copy from freed pinned memory");
}
