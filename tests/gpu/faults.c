/* One program, with each of its driver calls failing in turn. */
#include "tests/gpu/program.h"

#include <sys/mman.h>

struct fault {
    size_t position;
    int error;
};

/* Shared with the child that runs the program. */
struct fault_run {
    struct fault fault;
    bool struck;
};

/* Counts down the library's calls only: the program's own are not to fail. */
static struct fault fault;
static size_t calls_before;

static void arm(void) {
    calls_before = cuda_double_calls(NULL);
    cuda_double_fail(NULL, fault.position, fault.error ? 1 : 0, fault.error);
}

static void disarm(void) {
    size_t calls = cuda_double_calls(NULL) - calls_before;
    fault.error = calls > fault.position ? 0 : fault.error;
    fault.position -= min_size(calls, fault.position);
    cuda_double_fail(NULL, 0, 0, 0);
}

#define FALLIBLE(call) (arm(), (void)(call), disarm())

/* After a sticky error the program's own calls fail too, so none is checked. */
static void exercise(ta_allocator *allocator, CUstream first, CUstream second) {
    enum { OWN_STREAM, OTHER_STREAM, RECORDED, PLAIN, WAYS };
    for (int way = 0; allocator && way < WAYS; way++) {
        void *buffer = NULL;
        FALLIBLE(buffer =
                     ta_alloc_async(allocator, 1000, 0, way == PLAIN ? TA_STREAM_NONE : first));
        if (!buffer) {
            CHECK(ta_error_code() != TA_OK && stats_of(allocator).live_bytes == 0);
            continue;
        }
        if (way == RECORDED) {
            FALLIBLE(ta_record_stream(allocator, buffer, second));
            cuStreamSynchronize(first);
        }
        cuMemsetD8Async((CUdeviceptr)buffer, 1, 1, way >= RECORDED ? second : first);
        FALLIBLE(ta_free_async(allocator, buffer, way % 2 ? second : first));
        CHECK(stats_of(allocator).live_bytes == 0);
    }
    FALLIBLE(ta_trim(allocator));
}

static void exercise_private_pools(ta_allocator *allocator, CUstream stream) {
    const char *pools[] = {"named", NULL};
    for (size_t i = 0; allocator && i < COUNT(pools); i++) {
        CUgraph graph = NULL;
        void *buffer = NULL;
        cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
        FALLIBLE(buffer = ta_cuda_alloc_private(allocator, pools[i], 1000, 0, stream));
        CHECK(buffer || ta_error_code() != TA_OK);
        if (cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS) {
            cuGraphDestroy(graph);
        }
        FALLIBLE(ta_free_async(allocator, buffer, stream));
        CHECK(ta_cuda_release_private(allocator, pools[0]) == TA_OK);
    }
    FALLIBLE(ta_trim(allocator));
}

static void run_program(void *shared) {
    struct fault_run *run = shared;
    CUstream first = new_stream(0);
    CUstream second = new_stream(1);
    CHECK(ta_cuda_device_count() == 2);
    fault = run->fault;
    ta_allocator *allocator = NULL;
    FALLIBLE(allocator = ta_cuda(0));
    /* A failed grant leaves the allocator working, and a program that needs it asks again. */
    (void)ta_cuda_grant_peer(allocator, 1);
    exercise(allocator, first, second);
    exercise_private_pools(allocator, first);
    FALLIBLE(allocator = ta_cuda_pool_new(0, NULL));
    (void)ta_cuda_grant_peer(allocator, 1);
    exercise(allocator, first, second);
    ta_release(allocator);
    FALLIBLE(allocator = ta_cuda_pinned());
    exercise(allocator, first, second);
    run->struck = !fault.error;
    if (run->fault.error != CUDA_ERROR_ILLEGAL_ADDRESS) {
        ta_free_async(ta_cuda(0), alloc_used(ta_cuda(0), 1000, first), first);
    }
}

/* The double sees that no fault leads to an unsafe free or reuse. */
static void fail_each_call(int error) {
    struct fault_run *run =
        mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(run, MAP_FAILED);
    *run = (struct fault_run){.fault.error = error, .struck = true};
    for (; run->struck; run->fault.position += fault_stride(5)) {
        if (!survives_in_child(run_program, run)) {
            cr_assert_fail("failing call %zu", run->fault.position);
        }
    }
    cr_assert_gt(run->fault.position, 200);
}

Test(gpu_faults, a_passing_error_at_any_call) { fail_each_call(CUDA_ERROR_UNKNOWN); }
Test(gpu_faults, exhaustion_at_any_call) { fail_each_call(CUDA_ERROR_OUT_OF_MEMORY); }
Test(gpu_faults, a_sticky_error_at_any_call) { fail_each_call(CUDA_ERROR_ILLEGAL_ADDRESS); }
