/* A workload is code that a worker runs against one allocator, and the figures that it yields.
 * docs/benchmarks.md describes each; catalog.c makes cases of them. */
#ifndef BENCH_WORKLOADS_WORKLOAD_H
#define BENCH_WORKLOADS_WORKLOAD_H

#include "worker/heap.h"

typedef enum { UNIT_NANOSECONDS, UNIT_BYTES, UNIT_COUNT, UNIT_RATIO, UNIT_SHARE } unit;

/* Lower is better in every metric, except that ageing also says how many steps it ran. */
typedef struct {
    const char *key;     /* in the JSON */
    const char *heading; /* in the table */
    unit unit;
} metric;

typedef struct {
    /* Sets `values` in the order of `metrics`. It may leave buffers allocated. */
    void (*run)(const heap *subject, const job *request, double *values);
    metric metrics[MAX_METRICS]; /* ends early at a NULL key */
    bool times_fresh_pages;      /* some figure includes first touches */
    bool without_huge_pages;     /* the worker starts with them turned off */
    /* It only passes or fails, and its one figure comes from address_limit.h. */
    bool under_address_limit;
} workload;

static inline size_t metric_count(const workload *work) {
    size_t count = 0;
    while (count < MAX_METRICS && work->metrics[count].key) {
        count++;
    }
    return count;
}

/* replay.c: each takes the job's trace. */
extern const workload replay_touched, replay_calls;

/* ageing.c: each takes the job's trace, and scales its peak to the parameter. */
extern const workload ageing_heap, limited_heap;

/* device_replay.c: each takes the job's trace, and is for the GPU's allocators only. */
extern const workload device_timed, device_counted;

/* latency.c: the parameter of latency_pairs is the size. */
extern const workload latency_pairs, latency_crowded;

/* threads.c: the parameter of threads_* is their number. */
extern const workload threads_small, threads_medium, threads_large, handoff_small, handoff_large;

/* oversubscribed.c: the parameter is the number of threads. The last two are for tensalloc only. */
extern const workload oversubscribed_large, oversubscribed_profile, oversubscribed_trace;

/* growth.c: the parameter is the size that a buffer reaches. */
extern const workload growth_small_steps, growth_large_steps, growth_in_turn;

/* pages.c: the parameter is the size of a buffer. */
extern const workload first_touch, sparse_touch, aliased_streams;

/* footprint.c: the parameter of all but growing_buffers is the live bytes of a phase. */
extern const workload growing_buffers, changing_phases, small_then_large, pinned_holes,
    idle_after_release, idle_after_decay;

/* accounting.c: for tensalloc only. */
extern const workload tracker_op, profiler_scope;

#endif
