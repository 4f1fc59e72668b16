/* Times code that is too quick to time once. */
#ifndef BENCH_WORKER_TIMING_H
#define BENCH_WORKER_TIMING_H

#include <stddef.h>

/* Does `repeats` units of the work. */
typedef void timed_work(void *context, size_t repeats);

/* Nanoseconds for one unit: the median over batches, which leaves out those that the scheduler
 * interrupted. Warms up first, and takes about 60 ms, or four units if that is longer. */
double time_one_unit(timed_work *work, void *context);

#endif
