/* Decides what is measured when. */
#ifndef BENCH_CONTROL_SCHEDULE_H
#define BENCH_CONTROL_SCHEDULE_H

#include "control/results.h"

/* Fills in the cells of one case, on the subjects whose probe succeeded, and shows progress if
 * standard error is a terminal. With `rounds` 0, slow cells get fewer than DEFAULT_ROUNDS. */
void measure_case(results *all, size_t case_index, size_t rounds);

#endif
