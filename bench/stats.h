/* Order statistics and random numbers. Nothing here allocates, so workers may use it. */
#ifndef BENCH_STATS_H
#define BENCH_STATS_H

#include <stddef.h>
#include <stdint.h>

void sort_values(double *values, size_t count);

/* Sorts `values` and returns their median. `count` is at least 1. */
double median_of(double *values, size_t count);

/* SplitMix64. Any state is a good seed, and every allocator gets the same sequence. */
static inline uint64_t random_next(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* A multiple of 4 from `low` to `high`. It is log-uniform: each doubling of size is equally
 * likely. */
size_t random_size(uint64_t *state, size_t low, size_t high);

#endif
