/* A CUDA program's side of the GPU suites. They run on the double, which aborts the test at any
 * broken rule: so a use or a free that merely returns has passed its checks. */
#ifndef TESTS_GPU_PROGRAM_H
#define TESTS_GPU_PROGRAM_H

#include "tests/gpu/double/control.h"
#include "tests/support/support.h"

#include <cuda.h>

#define CUDA(call) CHECK((call) == CUDA_SUCCESS)

/* Makes the device's primary context this thread's current one. */
CUcontext select_device(int device);
/* A non-blocking stream. The thread's context stays as it was. */
CUstream new_stream(int device);
void order_after(CUstream waiter, CUstream stream);

/* Queues a write to the buffer's first byte. */
void use(void *buffer, CUstream stream);
/* Allocates on the stream and uses the buffer there. */
void *alloc_used(ta_allocator *allocator, size_t size, CUstream stream);

void begin_capture(CUstream stream);
CUgraphExec end_capture(CUstream stream, unsigned long long flags);

ta_allocator *new_pool(int device);
ta_allocator *new_malloc_pool(int device);
/* Over a pool of its own. */
ta_allocator *new_cache(int device, size_t max_idle_bytes);

size_t driver_allocations(void);
/* Calls that make the host wait. */
size_t synchronisations(void);
/* Trims, then checks that the driver has all of its memory and events back. */
void assert_all_returned(ta_allocator *allocator);

#endif
