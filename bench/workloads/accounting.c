/* What tensalloc's trackers and scopes add to an op. */
#include "support.h"
#include "worker/timing.h"
#include "workloads/workload.h"

#define SCRATCH_SIZE (4 * KIB)
#define OUTPUT_SIZE KIB

static void untracked_ops(void *allocator, size_t repeats) {
    for (; repeats > 0; repeats--) {
        void *scratch = required(ta_alloc(allocator, SCRATCH_SIZE, HEAP_ALIGNMENT));
        void *output = required(ta_alloc(allocator, OUTPUT_SIZE, HEAP_ALIGNMENT));
        ta_free(allocator, scratch);
        ta_free(allocator, output);
    }
}

/* As in a framework, the output outlives the op, and its free destroys the tracker. */
static void tracked_ops(void *upstream, size_t repeats) {
    for (; repeats > 0; repeats--) {
        ta_tracker *tracker = required(ta_tracker_new(upstream));
        ta_allocator *allocator = ta_tracker_allocator(tracker);
        void *scratch = required(ta_alloc(allocator, SCRATCH_SIZE, HEAP_ALIGNMENT));
        void *output = required(ta_alloc(allocator, OUTPUT_SIZE, HEAP_ALIGNMENT));
        ta_free(allocator, scratch);
        if (ta_tracker_finish(tracker).requested.peak != SCRATCH_SIZE + OUTPUT_SIZE) {
            job_fail(STATUS_UNPROVEN, "the tracker did not count both buffers");
        }
        ta_free(allocator, output);
    }
}

static void run_tracker(const heap *subject, const job *request, double *values) {
    (void)request;
    values[0] = time_one_unit(tracked_ops, subject->allocator);
    values[1] = time_one_unit(untracked_ops, subject->allocator);
}

const workload tracker_op = {
    .run = run_tracker,
    .metrics = {{"op_ns", "an op", UNIT_NANOSECONDS},
                {"untracked_ns", "without a tracker", UNIT_NANOSECONDS}},
};

static void empty_scopes(void *unused, size_t repeats) {
    (void)unused;
    for (; repeats > 0; repeats--) {
        ta_scope_end(ta_scope_begin("aten::view", TA_SCOPE_OP));
    }
}

static void allocating_scopes(void *allocator, size_t repeats) {
    for (; repeats > 0; repeats--) {
        ta_scope *scope = required(ta_scope_begin("aten::add", TA_SCOPE_OP));
        void *output = required(ta_alloc(allocator, OUTPUT_SIZE, HEAP_ALIGNMENT));
        ta_scope_end(scope);
        ta_free(allocator, output);
    }
}

enum { NO_PROFILE, EMPTY, WITH_BUFFER };

static void run_scope(const heap *subject, const job *request, double *values) {
    (void)request;
    ta_allocator *profiled = required(ta_profiled_new(subject->allocator));
    values[NO_PROFILE] = time_one_unit(empty_scopes, NULL);
    ta_profile *profile = required(ta_profile_begin(NULL));
    values[EMPTY] = time_one_unit(empty_scopes, NULL);
    values[WITH_BUFFER] = time_one_unit(allocating_scopes, profiled);
    ta_profile_free(profile);
    ta_release(profiled);
}

const workload profiler_scope = {
    .run = run_scope,
    .metrics = {[NO_PROFILE] = {"inactive_ns", "no profile", UNIT_NANOSECONDS},
                [EMPTY] = {"empty_ns", "empty", UNIT_NANOSECONDS},
                [WITH_BUFFER] = {"buffer_ns", "with a buffer", UNIT_NANOSECONDS}},
};
