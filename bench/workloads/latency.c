/* What an allocation and its free cost on one thread, with no page touched. */
#include "stats.h"
#include "support.h"
#include "worker/meter.h"
#include "worker/timing.h"
#include "workloads/workload.h"

/* ---- One size, over and over ---- */

enum { MIN_SAMPLES = 200, MAX_SAMPLES = 50000, BURST = 1000 };
#define SAMPLING_BUDGET (20 * MILLISECOND)
#define PATIENCE SECOND

typedef struct {
    const heap *subject;
    size_t size;
} pair;

static void repeat_pair(void *context, size_t repeats) {
    const pair work = *(const pair *)context;
    for (size_t i = 0; i < repeats; i++) {
        heap_free(work.subject, heap_alloc(work.subject, work.size));
    }
}

/* Times single pairs for up to a millisecond, and returns how many. */
static size_t sample_burst(pair *work, double *samples) {
    size_t count = 0;
    uint64_t last = now();
    for (uint64_t end = last + MILLISECOND; count < BURST && last < end; count++) {
        repeat_pair(work, 1);
        uint64_t time = now();
        samples[count] = (double)(time - last);
        last = time;
    }
    return count;
}

enum { PAIR, MEDIAN, P99, WORST };

static void run_pairs(const heap *subject, const job *request, double *values) {
    double *samples = scratch_array(MAX_SAMPLES, sizeof *samples);
    pair work = {subject, request->parameter};
    values[PAIR] = time_one_unit(repeat_pair, &work);

    size_t count = 0;
    uint64_t start = now();
    while (count < MIN_SAMPLES ||
           (count + BURST <= MAX_SAMPLES && now() < start + SAMPLING_BUDGET)) {
        long preempted_before = preemptions();
        size_t taken = sample_burst(&work, samples + count);
        /* Drop a burst that the scheduler interrupted, or the worst case would be another program's
         * time slice. On a machine so busy that all are interrupted, keep them after a while. */
        if (preemptions() == preempted_before || now() > start + PATIENCE) {
            count += taken;
        }
    }
    values[MEDIAN] = median_of(samples, count);
    values[P99] = samples[count * 99 / 100];
    values[WORST] = samples[count - 1];
}

const workload latency_pairs = {
    .run = run_pairs,
    .metrics = {[PAIR] = {"pair_ns", "a pair", UNIT_NANOSECONDS},
                [MEDIAN] = {"median_ns", "median", UNIT_NANOSECONDS},
                [P99] = {"p99_ns", "p99", UNIT_NANOSECONDS},
                [WORST] = {"worst_ns", "worst", UNIT_NANOSECONDS}},
};

/* ---- Among many live buffers and holes ---- */

enum { FEW_HOLES = 500, MANY_HOLES = 10 * FEW_HOLES };
#define CROWD_LOW (64 * KIB)
#define CROWD_HIGH (256 * KIB)

/* A wave is a batch of buffers that are allocated together and then freed. It is larger than a
 * thread cache, so the allocator has to search for holes. */
enum { WAVE = 384, WAVES = 16 };

typedef struct {
    const heap *subject;
    size_t next_wave;
    uint32_t sizes[WAVES][WAVE];
    void *live[WAVE];
} wave_state;

static void repeat_waves(void *context, size_t repeats) {
    enum { SCATTER = 149 }; /* coprime to WAVE */
    wave_state *state = context;
    for (; repeats > 0; repeats--) {
        const uint32_t *sizes = state->sizes[state->next_wave++ % WAVES];
        for (size_t i = 0; i < WAVE; i++) {
            state->live[i] = heap_alloc(state->subject, sizes[i]);
        }
        for (size_t i = 0; i < WAVE; i++) {
            heap_free(state->subject, state->live[i * SCATTER % WAVE]);
        }
    }
}

/* Allocates buffers in twos and frees the first of each, so that no hole can merge. */
static double time_among_holes(wave_state *state, size_t holes) {
    void **buffers = scratch_array(2 * holes, sizeof *buffers);
    uint64_t seed = 2;
    for (size_t i = 0; i < 2 * holes; i++) {
        buffers[i] = heap_alloc(state->subject, random_size(&seed, CROWD_LOW, CROWD_HIGH));
    }
    for (size_t i = 0; i < holes; i++) {
        heap_free(state->subject, buffers[2 * i]);
    }
    double wave_time = time_one_unit(repeat_waves, state);
    for (size_t i = 0; i < holes; i++) {
        heap_free(state->subject, buffers[2 * i + 1]);
    }
    return wave_time / (2 * WAVE);
}

enum { FEW, MANY, GROWTH };

static void run_crowded(const heap *subject, const job *request, double *values) {
    (void)request;
    wave_state state = {.subject = subject};
    uint64_t seed = 1;
    for (size_t wave = 0; wave < WAVES; wave++) {
        for (size_t i = 0; i < WAVE; i++) {
            state.sizes[wave][i] = (uint32_t)random_size(&seed, CROWD_LOW, CROWD_HIGH);
        }
    }
    values[FEW] = time_among_holes(&state, FEW_HOLES);
    values[MANY] = time_among_holes(&state, MANY_HOLES);
    values[GROWTH] = values[MANY] / values[FEW];
}

const workload latency_crowded = {
    .run = run_crowded,
    .metrics = {[FEW] = {"call_ns", "a call", UNIT_NANOSECONDS},
                [MANY] = {"tenfold_call_ns", "with ten times", UNIT_NANOSECONDS},
                [GROWTH] = {"growth", "growth", UNIT_RATIO}},
};
