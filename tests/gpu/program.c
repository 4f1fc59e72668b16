#include "tests/gpu/program.h"

#include "tests/support/conformance.h"

static CUcontext primary_context(int device) {
    CUcontext context = NULL;
    CUDA(cuInit(0));
    CUDA(cuDevicePrimaryCtxRetain(&context, device));
    return context;
}

CUcontext select_device(int device) {
    CUcontext context = primary_context(device);
    CUDA(cuCtxSetCurrent(context));
    return context;
}

CUstream new_stream(int device) {
    CUstream stream = NULL;
    CUDA(cuCtxPushCurrent(primary_context(device)));
    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CUDA(cuCtxPopCurrent(NULL));
    return stream;
}

void order_after(CUstream waiter, CUstream stream) {
    CUcontext context = NULL;
    CUevent event = NULL;
    CUDA(cuStreamGetCtx(stream, &context));
    CUDA(cuCtxPushCurrent(context));
    CUDA(cuEventCreate(&event, 0));
    CUDA(cuCtxPopCurrent(NULL));
    CUDA(cuEventRecord(event, stream));
    CUDA(cuStreamWaitEvent(waiter, event, 0));
    CUDA(cuEventDestroy(event));
}

void use(void *buffer, CUstream stream) {
    CUDA(cuMemsetD8Async((CUdeviceptr)buffer, 1, 1, stream));
}

void *alloc_used(ta_allocator *allocator, size_t size, CUstream stream) {
    void *buffer = ta_alloc_async(allocator, size, 0, stream);
    CHECK(buffer);
    use(buffer, stream);
    return buffer;
}

void begin_capture(CUstream stream) {
    CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

CUgraphExec end_capture(CUstream stream, unsigned long long flags) {
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CUDA(cuStreamEndCapture(stream, &graph));
    CUDA(cuGraphInstantiateWithFlags(&executable, graph, flags));
    CUDA(cuGraphDestroy(graph));
    return executable;
}

ta_allocator *new_pool(int device) {
    ta_allocator *pool = ta_cuda_pool_new(device, NULL);
    CHECK(pool);
    return pool;
}

ta_allocator *new_malloc_pool(int device) {
    ta_cuda_pool_options options = TA_CUDA_POOL_OPTIONS_INIT;
    options.stream_ordered = false;
    ta_allocator *pool = ta_cuda_pool_new(device, &options);
    CHECK(pool);
    return pool;
}

ta_allocator *new_cache(int device, size_t max_idle_bytes) {
    ta_allocator *pool = new_pool(device);
    return wrapped(ta_cuda_cache_new(pool, max_idle_bytes), pool);
}

size_t driver_allocations(void) { return cuda_double_resources().allocations; }

size_t synchronisations(void) {
    return cuda_double_calls("cuCtxSynchronize") + cuda_double_calls("cuStreamSynchronize") +
           cuda_double_calls("cuEventSynchronize");
}

void assert_all_returned(ta_allocator *allocator) {
    ta_trim(allocator);
    struct cuda_double_resources resources = cuda_double_resources();
    assert_size(stats_of(allocator).live_bytes, 0);
    assert_size(stats_of(allocator).reserved_bytes, 0);
    assert_size(resources.allocations, 0);
    assert_size(resources.device_bytes + resources.pinned_bytes, 0);
    assert_size(resources.events, 0);
}
