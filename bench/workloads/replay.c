/* Replays a trace: with its pages touched, for what a program pays in faults and memory, and
 * untouched, for the cost of the calls alone. */
#include "stats.h"
#include "worker/meter.h"
#include "worker/timing.h"
#include "workloads/workload.h"

#include <math.h>

/* The warm passes are limited in time too. An allocator that faults its memory in again on every
 * pass takes seconds for each, and more passes would show nothing new. */
enum { MAX_WARM_PASSES = 9 };
#define WARM_PASSES_BUDGET (SECOND / 2)

/* The first passes grow the heap and fill the caches. */
enum { UNTIMED_PASSES = 2 };

typedef struct {
    const heap *subject;
    const trace *trace;
    void **slots;
} player;

static player player_new(const heap *subject, const job *request) {
    return (player){subject, &request->trace,
                    scratch_array(request->trace.slot_count, sizeof(void *))};
}

static inline __attribute__((always_inline)) void play(const player *state, bool touch) {
    const heap *subject = state->subject;
    void **slots = state->slots;
    const trace_event *end = state->trace->events + state->trace->event_count;
    for (const trace_event *event = state->trace->events; event < end; event++) {
        size_t size = event_size(*event);
        void **slot = &slots[event_slot(*event)];
        if (size == 0) {
            heap_free(subject, *slot);
            continue;
        }
        *slot = heap_alloc(subject, size);
        if (touch) {
            touch_pages(*slot, size);
        }
    }
}

static double touched_pass(const player *state, double *faults) {
    double faults_before = page_faults();
    uint64_t start = now();
    play(state, true);
    double elapsed = nanoseconds_since(start);
    *faults = page_faults() - faults_before;
    return elapsed;
}

enum { COLD, WARM, COLD_FAULTS, WARM_FAULTS, RSS_OVER_LIVE };

static void run_touched(const heap *subject, const job *request, double *values) {
    player state = player_new(subject, request);
    rss_start();
    values[COLD] = touched_pass(&state, &values[COLD_FAULTS]);

    double passes[MAX_WARM_PASSES];
    size_t count = 0;
    uint64_t end = now() + WARM_PASSES_BUDGET;
    do {
        double faults = 0;
        passes[count++] = touched_pass(&state, &faults);
        values[WARM_FAULTS] = fmax(values[WARM_FAULTS], faults);
    } while (count < MAX_WARM_PASSES && now() < end);
    values[WARM] = median_of(passes, count);
    values[RSS_OVER_LIVE] = rss_peak() / (double)request->trace.peak_live_bytes;
}

const workload replay_touched = {
    .run = run_touched,
    .metrics = {[COLD] = {"cold_ns", "cold pass", UNIT_NANOSECONDS},
                [WARM] = {"warm_ns", "warm pass", UNIT_NANOSECONDS},
                [COLD_FAULTS] = {"cold_faults", "cold faults", UNIT_COUNT},
                [WARM_FAULTS] = {"warm_faults", "warm faults", UNIT_COUNT},
                [RSS_OVER_LIVE] = {"rss_over_live", "RSS/live", UNIT_RATIO}},
    .times_fresh_pages = true,
};

static void untouched_passes(void *state, size_t passes) {
    for (size_t i = 0; i < passes; i++) {
        play(state, false);
    }
}

static void run_calls(const heap *subject, const job *request, double *values) {
    player state = player_new(subject, request);
    untouched_passes(&state, UNTIMED_PASSES);
    values[0] = time_one_unit(untouched_passes, &state) / (double)request->trace.event_count;
}

const workload replay_calls = {
    .run = run_calls,
    .metrics = {{"call_ns", "a call", UNIT_NANOSECONDS}},
};
