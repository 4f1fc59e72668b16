/* A steady state: a window of live buffers, of which a random one is replaced at each step. */
#ifndef BENCH_WORKLOADS_CHURN_H
#define BENCH_WORKLOADS_CHURN_H

#include "worker/heap.h"

/* The steps are drawn in advance, because a random draw costs more than a cached allocation. There
 * are too many for a branch predictor to learn, and few enough to stay in the CPU cache. */
enum { CHURN_STEPS = 8192, CHURN_WINDOW = 16 };

typedef struct {
    const heap *subject;
    size_t position;
    void *live[CHURN_WINDOW];
    struct {
        uint32_t size, slot;
    } steps[CHURN_STEPS];
} churn;

/* Draws sizes from `low` to `high` and allocates the first buffers. */
void churn_start(churn *state, const heap *subject, size_t low, size_t high, uint64_t seed);

/* Each step is one free and one allocation. */
void churn_run(churn *state, size_t steps);

/* Frees the window. */
void churn_stop(churn *state);

#endif
