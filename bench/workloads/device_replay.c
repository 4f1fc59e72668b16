/* Replays a trace on a GPU's allocator, with no work between the calls. A real driver gives times
 * and memory. The tests' model of it gives counts of calls, and nothing else that means anything.
 */
#include "worker/device_heap.h"
#include "worker/meter.h"
#include "worker/timing.h"
#include "workloads/workload.h"

/* The first passes grow the pool and fill the cache. */
enum { UNCOUNTED_PASSES = 2 };

typedef struct {
    const device_heap *subject;
    const trace *trace;
    void **slots;
} player;

static player player_new(const heap *subject, const job *request) {
    return (player){subject->device, &request->trace,
                    scratch_array(request->trace.slot_count, sizeof(void *))};
}

static inline void play_event(const player *state, trace_event event) {
    void **slot = &state->slots[event_slot(event)];
    if (event_size(event) == 0) {
        state->subject->free(*slot);
    } else {
        *slot = state->subject->allocate(event_size(event));
    }
}

static void play(const player *state, size_t passes) {
    for (; passes > 0; passes--) {
        for (size_t i = 0; i < state->trace->event_count; i++) {
            play_event(state, state->trace->events[i]);
        }
    }
}

static double per_pair(const player *state, double per_pass) {
    return 2 * per_pass / (double)state->trace->event_count;
}

/* A batch ends with a synchronisation, so that what an allocator leaves queued is paid for. */
static void timed_passes(void *context, size_t passes) {
    const player *state = context;
    play(state, passes);
    state->subject->synchronise();
}

static size_t peak_used_bytes(const player *state) {
    size_t peak = 0;
    for (size_t i = 0; i < state->trace->event_count; i++) {
        play_event(state, state->trace->events[i]);
        size_t used = state->subject->used_bytes();
        peak = used > peak ? used : peak;
    }
    return peak;
}

enum { PAIR, RESERVED };

static void run_timed(const heap *subject, const job *request, double *values) {
    player state = player_new(subject, request);
    if (state.subject->driver_calls) {
        job_fail(STATUS_SKIPPED, "the driver is a model, whose speed means nothing");
    }
    size_t used_before = state.subject->used_bytes();
    play(&state, UNCOUNTED_PASSES);
    values[PAIR] = per_pair(&state, time_one_unit(timed_passes, &state));
    size_t peak = peak_used_bytes(&state);
    values[RESERVED] = peak > used_before ? (double)(peak - used_before) : 0;
}

const workload device_timed = {
    .run = run_timed,
    .metrics = {[PAIR] = {"pair_ns", "a pair", UNIT_NANOSECONDS},
                [RESERVED] = {"reserved_bytes", "reserved", UNIT_BYTES}},
};

static size_t memory_calls(const device_heap *subject) {
    return subject->driver_calls("cuMemAlloc") + subject->driver_calls("cuMemFree") +
           subject->driver_calls("cuMemAllocFromPoolAsync") +
           subject->driver_calls("cuMemFreeAsync");
}

enum { MEMORY_CALLS, ALL_CALLS };

static void run_counted(const heap *subject, const job *request, double *values) {
    player state = player_new(subject, request);
    if (!state.subject->driver_calls) {
        job_fail(STATUS_SKIPPED, "only the model of the driver counts its calls");
    }
    play(&state, UNCOUNTED_PASSES);
    size_t memory_before = memory_calls(state.subject);
    size_t all_before = state.subject->driver_calls(NULL);
    play(&state, 1);
    values[MEMORY_CALLS] = per_pair(&state, (double)(memory_calls(state.subject) - memory_before));
    values[ALL_CALLS] = per_pair(&state, (double)(state.subject->driver_calls(NULL) - all_before));
}

const workload device_counted = {
    .run = run_counted,
    .metrics = {[MEMORY_CALLS] = {"memory_calls", "allocating or freeing", UNIT_RATIO},
                [ALL_CALLS] = {"driver_calls", "all calls", UNIT_RATIO}},
};
