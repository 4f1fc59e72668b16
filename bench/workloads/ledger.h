/* A workload's buffers, with every page touched, and the most bytes that were alive at once. */
#ifndef BENCH_WORKLOADS_LEDGER_H
#define BENCH_WORKLOADS_LEDGER_H

#include "workloads/workload.h"

typedef struct {
    void *address; /* NULL once freed */
    size_t size;
} ledger_entry;

typedef struct {
    const heap *subject;
    ledger_entry *buffers; /* every one so far, in the order of allocation */
    size_t count;
    size_t live, peak_live;
    uint64_t seed;
    uint64_t start;
} ledger;

/* Starts the clock, and takes the baseline of resident memory. */
ledger ledger_open(const heap *subject);

/* Allocates a buffer and touches its pages. The entry stays valid, even after ledger_drop. */
ledger_entry *ledger_take(ledger *book, size_t size);
void ledger_drop(ledger *book, ledger_entry *taken);

/* Adds `bytes` to a buffer with realloc, and touches only those. An entry may start as {0}. */
void ledger_grow(ledger *book, ledger_entry *grown, size_t bytes);

#define PEAK_METRICS                                                                               \
    {                                                                                              \
        {"rss_over_live", "RSS/live", UNIT_RATIO}, { "time_ns", "time", UNIT_NANOSECONDS }         \
    }

/* Sets the values of PEAK_METRICS. */
void ledger_report_peak(const ledger *book, double *values);

#endif
