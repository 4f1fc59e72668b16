#include "workloads/churn.h"

#include "stats.h"

void churn_start(churn *state, const heap *subject, size_t low, size_t high, uint64_t seed) {
    state->subject = subject;
    state->position = 0;
    for (size_t i = 0; i < CHURN_STEPS; i++) {
        state->steps[i].size = (uint32_t)random_size(&seed, low, high);
        state->steps[i].slot = (uint32_t)(random_next(&seed) % CHURN_WINDOW);
    }
    for (size_t i = 0; i < CHURN_WINDOW; i++) {
        state->live[i] = heap_alloc(subject, random_size(&seed, low, high));
    }
}

void churn_run(churn *state, size_t steps) {
    const heap *subject = state->subject;
    size_t position = state->position;
    for (; steps > 0; steps--, position = (position + 1) % CHURN_STEPS) {
        void **slot = &state->live[state->steps[position].slot];
        heap_free(subject, *slot);
        *slot = heap_alloc(subject, state->steps[position].size);
    }
    state->position = position;
}

void churn_stop(churn *state) {
    for (size_t i = 0; i < CHURN_WINDOW; i++) {
        heap_free(state->subject, state->live[i]);
    }
}
