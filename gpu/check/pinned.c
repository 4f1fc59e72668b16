/* The CPU writes outside stream order, so a pinned buffer must not come back while a queued copy
 * has yet to read it. */
#include "check.h"

#include <string.h>

enum { ORIGINAL_BYTE = 0x5a, ORIGINAL = 0x5a5a5a5a, INTRUDERS = 4 };
#define SIZE (3 * MIB)

void check_pinned(int devices) {
    (void)devices;
    use_device(0);
    ta_allocator *pinned = made(ta_cuda_pinned());
    CUstream stream = new_stream();
    void *witness = made(ta_alloc(made(ta_cuda(0)), SIZE, 0));
    void *victim = made(ta_alloc_async(pinned, SIZE, 0, stream));
    size_t occupied = ta_allocated_size(pinned, victim);
    EXPECT(occupied >= SIZE && occupied < 4 * MIB, "3 MiB take %zu bytes", occupied);

    memset(victim, ORIGINAL_BYTE, SIZE);
    slow_fill(witness, SIZE, 0, stream);
    CU(cuMemcpyHtoDAsync, (CUdeviceptr)witness, victim, SIZE, stream);
    ta_free_async(pinned, victim, stream);
    for (size_t i = 0; i < INTRUDERS; i++) {
        memset(made(ta_alloc_async(pinned, SIZE, 0, stream)), 0xff, SIZE);
    }
    CU(cuStreamSynchronize, stream);
    expect_filled(witness, SIZE, ORIGINAL, "a copy from freed pinned memory");
}
