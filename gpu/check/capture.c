/* A graph that allocates, with the calls around it that could invalidate its capture. */
#include "check.h"

enum { CAPTURED = 0x0ca97e5d, BYSTANDER = 0x0b157a4d, LAUNCHES = 3, BYSTANDERS = 4 };
#define SIZE MIB

void check_capture(int devices) {
    (void)devices;
    use_device(0);
    ta_allocator *allocator = required(ta_cuda(0));
    if (!device_has_pools(0)) {
        not_run("the device has no pools, so a graph cannot allocate");
    }
    CUstream stream = new_stream();
    void *result = required(ta_alloc(allocator, SIZE, 0));
    void *older = required(ta_alloc_async(allocator, SIZE, 0, stream));
    /* Leave a buffer of this size in the cache. The graph must not be given it, because it would
     * overwrite it at each launch, when the buffer may be someone else's. */
    ta_free_async(allocator, required(ta_alloc_async(allocator, SIZE, 0, stream)), stream);

    CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    void *scratch = required(ta_alloc_async(allocator, SIZE, 0, stream));
    fill(scratch, SIZE, CAPTURED, stream);
    copy(result, scratch, SIZE, stream);
    ta_free_async(allocator, scratch, stream);
    /* This was allocated before the capture, so its free must not become a node of the graph. */
    ta_free_async(allocator, older, stream);
    ta_trim(allocator);
    CUgraph graph = NULL;
    CU(cuStreamEndCapture, stream, &graph);
    CUgraphExec executable = NULL;
    CU(cuGraphInstantiateWithFlags, &executable, graph, 0);

    void *bystanders[BYSTANDERS];
    for (size_t i = 0; i < BYSTANDERS; i++) {
        bystanders[i] = required(ta_alloc_async(allocator, SIZE, 0, stream));
        fill(bystanders[i], SIZE, BYSTANDER, stream);
    }
    for (int launch = 0; launch < LAUNCHES; launch++) {
        fill(result, SIZE, 0, stream);
        CU(cuGraphLaunch, executable, stream);
        CU(cuStreamSynchronize, stream);
        expect_filled(result, SIZE, CAPTURED, "the graph's result");
    }
    for (size_t i = 0; i < BYSTANDERS; i++) {
        expect_filled(bystanders[i], SIZE, BYSTANDER, "a buffer allocated after the capture");
    }
}
