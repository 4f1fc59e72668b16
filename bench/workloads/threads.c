/* Throughput on several threads: each with buffers of its own, or one freeing another's. */
#include "stats.h"
#include "support.h"
#include "worker/meter.h"
#include "workloads/churn.h"
#include "workloads/workload.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>

/* Some heaps fault pages in for a good while, as they grow to their steady size. */
enum { WARM_UP_PAIRS = 2 * CHURN_STEPS };
#define LONGEST_WARM_UP SECOND

enum { INTERVALS = 3 };
#define INTERVAL (25 * MILLISECOND)

/* Two lines, since some processors fetch them in pairs. */
enum { CACHE_LINE = 128 };

typedef struct {
    size_t low, high;
} size_mix;

static const size_mix small_mix = {4 * KIB, 32 * KIB};
static const size_mix medium_mix = {32 * KIB, 256 * KIB};
static const size_mix large_mix = {64 * KIB, 4 * MIB};

/* Pairs of calls that one thread has completed. */
typedef struct {
    alignas(CACHE_LINE) atomic_size_t pairs;
} tally;

static atomic_bool stopping;

static bool running(void) { return !atomic_load_explicit(&stopping, memory_order_relaxed); }

static size_t total_pairs(const tally *tallies, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += atomic_load(&tallies[i].pairs);
    }
    return total;
}

static double time_interval(const tally *tallies, size_t count) {
    uint64_t start = now();
    size_t before = total_pairs(tallies, count);
    size_t pairs = 0;
    while (pairs == 0) {
        sleep_for(INTERVAL);
        pairs = total_pairs(tallies, count) - before;
    }
    return nanoseconds_since(start) / (double)pairs;
}

/* Measures threads that are already running, so that their start and end are not timed, and then
 * tells them to stop. Returns the elapsed time divided by the pairs that they all completed. */
static double watch(const tally *tallies, size_t count) {
    uint64_t deadline = now() + LONGEST_WARM_UP;
    for (size_t i = 0; i < count; i++) {
        while (atomic_load(&tallies[i].pairs) < (now() < deadline ? WARM_UP_PAIRS : 1)) {
            sleep_for(MILLISECOND);
        }
    }
    double intervals[INTERVALS];
    for (size_t i = 0; i < INTERVALS; i++) {
        intervals[i] = time_interval(tallies, count);
    }
    atomic_store(&stopping, true);
    return median_of(intervals, INTERVALS);
}

/* ---- Independent threads ---- */

enum { STEPS_BETWEEN_REPORTS = 64 };

typedef struct {
    alignas(CACHE_LINE) pthread_t thread;
    const heap *subject;
    size_mix mix;
    uint64_t seed;
    tally *done;
    churn state;
} churner;

static void *churn_until_stopped(void *argument) {
    churner *self = argument;
    churn_start(&self->state, self->subject, self->mix.low, self->mix.high, self->seed);
    for (size_t pairs = STEPS_BETWEEN_REPORTS; running(); pairs += STEPS_BETWEEN_REPORTS) {
        churn_run(&self->state, STEPS_BETWEEN_REPORTS);
        atomic_store_explicit(&self->done->pairs, pairs, memory_order_relaxed);
    }
    churn_stop(&self->state);
    return NULL;
}

static double time_threads(const heap *subject, size_t count, size_mix mix) {
    churner *churners = scratch_array(count, sizeof *churners);
    tally *tallies = scratch_array(count, sizeof *tallies);
    for (size_t i = 0; i < count; i++) {
        churners[i] = (churner){.subject = subject, .mix = mix, .seed = i, .done = &tallies[i]};
        churners[i].thread = start_thread(churn_until_stopped, &churners[i]);
    }
    double pair_time = watch(tallies, count);
    for (size_t i = 0; i < count; i++) {
        pthread_join(churners[i].thread, NULL);
    }
    return pair_time;
}

static void run_threads_small(const heap *subject, const job *request, double *values) {
    values[0] = time_threads(subject, request->parameter, small_mix);
}

static void run_threads_medium(const heap *subject, const job *request, double *values) {
    values[0] = time_threads(subject, request->parameter, medium_mix);
}

static void run_threads_large(const heap *subject, const job *request, double *values) {
    values[0] = time_threads(subject, request->parameter, large_mix);
}

const workload threads_small = {
    .run = run_threads_small,
    .metrics = {{"pair_ns", "a pair", UNIT_NANOSECONDS}},
};
const workload threads_medium = {
    .run = run_threads_medium,
    .metrics = {{"pair_ns", "a pair", UNIT_NANOSECONDS}},
};
const workload threads_large = {
    .run = run_threads_large,
    .metrics = {{"pair_ns", "a pair", UNIT_NANOSECONDS}},
};

/* ---- A producer and a consumer ---- */

/* Buffers cross in batches, so that the queue's own cache misses do not drown the allocator's. */
enum { BATCH = 16, RING = 8 * BATCH, SIZES = 8192 };

typedef struct {
    tally produced, consumed;
    void *ring[RING];
    const heap *subject;
    uint32_t sizes[SIZES];
} queue;

/* Spins, then yields in case the other thread needs this core. False if the run ends first. */
static bool wait_for(const tally *counter, size_t target) {
    enum { SPINS = 1000 };
    for (size_t spins = 0; running(); spins++) {
        if (atomic_load_explicit(&counter->pairs, memory_order_acquire) >= target) {
            return true;
        }
        if (spins >= SPINS) {
            sched_yield();
        }
    }
    return false;
}

static void *produce(void *argument) {
    queue *shared = argument;
    for (size_t next = 0; wait_for(&shared->consumed, next < RING ? 0 : next + BATCH - RING);) {
        for (size_t end = next + BATCH; next < end; next++) {
            volatile char *buffer = heap_alloc(shared->subject, shared->sizes[next % SIZES]);
            *buffer = 1;
            shared->ring[next % RING] = (void *)buffer;
        }
        atomic_store_explicit(&shared->produced.pairs, next, memory_order_release);
    }
    return NULL;
}

static void *consume(void *argument) {
    queue *shared = argument;
    for (size_t next = 0; wait_for(&shared->produced, next + BATCH);) {
        for (size_t end = next + BATCH; next < end; next++) {
            void *buffer = shared->ring[next % RING];
            (void)*(volatile char *)buffer;
            heap_free(shared->subject, buffer);
        }
        atomic_store_explicit(&shared->consumed.pairs, next, memory_order_release);
    }
    return NULL;
}

static double time_handoff(const heap *subject, size_mix mix) {
    queue *shared = scratch_array(1, sizeof *shared);
    shared->subject = subject;
    uint64_t seed = 1;
    for (size_t i = 0; i < SIZES; i++) {
        shared->sizes[i] = (uint32_t)random_size(&seed, mix.low, mix.high);
    }
    pthread_t producer = start_thread(produce, shared);
    pthread_t consumer = start_thread(consume, shared);
    double pair_time = watch(&shared->consumed, 1);
    pthread_join(producer, NULL);
    pthread_join(consumer, NULL);
    return pair_time;
}

static void run_handoff_small(const heap *subject, const job *request, double *values) {
    (void)request;
    values[0] = time_handoff(subject, small_mix);
}

static void run_handoff_large(const heap *subject, const job *request, double *values) {
    (void)request;
    values[0] = time_handoff(subject, large_mix);
}

const workload handoff_small = {
    .run = run_handoff_small,
    .metrics = {{"pair_ns", "a pair", UNIT_NANOSECONDS}},
};
const workload handoff_large = {
    .run = run_handoff_large,
    .metrics = {{"pair_ns", "a pair", UNIT_NANOSECONDS}},
};
