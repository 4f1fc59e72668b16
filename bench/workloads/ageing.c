/* A long job with a large heap, simulated in little memory. A step is one pass of a trace, with all
 * its sizes scaled by a batch size that changes from step to step. */
#include "procfs.h"
#include "stats.h"
#include "support.h"
#include "worker/meter.h"
#include "worker/worker.h"
#include "workloads/workload.h"

#include <sys/resource.h>
#include <unistd.h>

/* Huge pages are off, so a byte written at each multiple of this takes one small page, and each
 * fault stands for a huge page that a real job would have to fault in. */
#define TOUCH_STRIDE (2 * MIB)

typedef struct {
    const heap *subject;
    const trace *trace;
    void **slots;
    double full_scale; /* of the largest batch */
    bool touches;
    uint64_t seed;
} long_job;

static long_job long_job_new(const heap *subject, const job *request, bool touches) {
    return (long_job){
        .subject = subject,
        .trace = &request->trace,
        .slots = scratch_array(request->trace.slot_count, sizeof(void *)),
        .full_scale = (double)request->parameter / (double)request->trace.peak_live_bytes,
        .touches = touches,
    };
}

/* From 0.7 to 1 times the largest. */
static double random_batch(long_job *state) {
    return 0.7 + 0.3 * (double)(random_next(&state->seed) % 1000) / 1000;
}

static void touch_sparsely(volatile char *buffer, size_t size) {
    for (size_t at = -(uintptr_t)buffer % TOUCH_STRIDE; at < size; at += TOUCH_STRIDE) {
        buffer[at] = 1;
    }
}

static void play(const long_job *state, double batch, size_t event_count) {
    for (size_t i = 0; i < event_count; i++) {
        trace_event event = state->trace->events[i];
        void **slot = &state->slots[event_slot(event)];
        if (event_size(event) == 0) {
            heap_free(state->subject, *slot);
            continue;
        }
        size_t size = (size_t)((double)event_size(event) * state->full_scale * batch) + 1;
        *slot = heap_alloc(state->subject, size);
        if (state->touches) {
            touch_sparsely(*slot, size);
        }
    }
}

/* ---- Ageing ---- */

/* These apply without --steps. A peer that faults its heap in at every step would take many
 * minutes, and its first steps already show that. */
enum { DEFAULT_STEPS = 1000 };
#define OUR_BUDGET (20 * SECOND)
#define PEER_BUDGET (3 * SECOND)

enum { LATE_STEPS = 100 };

static size_t events_until_peak(const trace *events) {
    size_t *sizes = scratch_array(events->slot_count, sizeof *sizes);
    size_t count = 0;
    for (size_t live = 0; live < events->peak_live_bytes; count++) {
        trace_event event = events->events[count];
        live = live - sizes[event_slot(event)] + event_size(event);
        sizes[event_slot(event)] = event_size(event);
    }
    return count;
}

static void skip_unless_address_space_is_free(void) {
    char mode[8];
    if (procfs_read("/proc/sys/vm/overcommit_memory", mode, sizeof mode) && mode[0] == '2') {
        job_fail(STATUS_SKIPPED, "strict overcommit does not allow a heap larger than memory");
    }
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
        job_fail(STATUS_SKIPPED, "the case needs unlimited address space");
    }
}

static bool wants_another_step(const job *request, size_t done, uint64_t deadline) {
    if (request->steps > 0) {
        alarm(WORKER_TIME_LIMIT_SECONDS); /* the limit is for a step, since a run may take hours */
        return done < request->steps;
    }
    return done == 0 || (done < DEFAULT_STEPS && now() < deadline);
}

enum { STEPS, REFAULTED, MAPPINGS, ADDRESS_SPACE, STEP_TIME };

static void run_ageing(const heap *subject, const job *request, double *values) {
    skip_unless_address_space_is_free();
    long_job state = long_job_new(subject, request, true);
    size_t until_peak = events_until_peak(state.trace);
    double heap_bytes = (double)request->parameter;
    double address_space_before = status_bytes("VmSize");
    play(&state, 1, state.trace->event_count);

    /* The counters as each of the latest steps began. */
    struct {
        double faults;
        uint64_t time;
    } before[LATE_STEPS] = {0};
    size_t done = 0;
    uint64_t deadline = now() + (subject->library ? PEER_BUDGET : OUR_BUDGET);
    for (; wants_another_step(request, done, deadline); done++) {
        before[done % LATE_STEPS].faults = page_faults();
        before[done % LATE_STEPS].time = now();
        play(&state, random_batch(&state), state.trace->event_count);
    }
    size_t late = (done + 1) / 2 < LATE_STEPS ? (done + 1) / 2 : LATE_STEPS;
    size_t first = (done - late) % LATE_STEPS;
    double faults = (page_faults() - before[first].faults) / (double)late;
    values[STEP_TIME] = nanoseconds_since(before[first].time) / (double)late;
    values[REFAULTED] = faults * TOUCH_STRIDE / heap_bytes;
    values[STEPS] = (double)done;

    /* Between steps nothing is alive, and some allocators then have no mappings at all. */
    play(&state, 1, until_peak);
    values[MAPPINGS] = mapping_count();
    values[ADDRESS_SPACE] = (status_bytes("VmPeak") - address_space_before) / heap_bytes;
}

const workload ageing_heap = {
    .run = run_ageing,
    .metrics = {[STEPS] = {"steps", "steps", UNIT_COUNT},
                [REFAULTED] = {"refaulted_over_heap", "refaulted/heap", UNIT_SHARE},
                [MAPPINGS] = {"mappings", "mappings", UNIT_COUNT},
                [ADDRESS_SPACE] = {"address_space_over_heap", "address space/heap", UNIT_RATIO},
                [STEP_TIME] = {"step_ns", "a step", UNIT_NANOSECONDS}},
    .without_huge_pages = true,
};

/* ---- Under a limit on address space ---- */

static void run_limited(const heap *subject, const job *request, double *values) {
    enum { LIMITED_STEPS = 30, ONE_FULL_BATCH_IN = 5 };
    long_job state = long_job_new(subject, request, false);
    for (size_t step = 1; step <= LIMITED_STEPS; step++) {
        double batch = step % ONE_FULL_BATCH_IN == 0 ? 1 : random_batch(&state);
        play(&state, batch, state.trace->event_count);
    }
    values[0] = 0; /* only the controller knows which limits were too low */
}

const workload limited_heap = {
    .run = run_limited,
    .metrics = {{"limit_over_live", "limit/live", UNIT_RATIO}},
    .without_huge_pages = true,
    .under_address_limit = true,
};
