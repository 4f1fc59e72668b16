/* Reads a buffer list in MiniMalloc's CSV format, which docs/benchmarks.md describes. */
#ifndef BENCH_INPUTS_BUFFER_LIST_H
#define BENCH_INPUTS_BUFFER_LIST_H

#include "inputs/trace.h"

#include <stdbool.h>

/* Dies, naming the line and the cause, unless the file is a valid list of one buffer or more. The
 * file may also be a profile's trace. Then its host buffers are read or, with `for_gpu`, those of
 * cuda:0 if it has any. Pass the result's `events` to free(). */
trace buffer_list_read(const char *path, bool for_gpu);

#endif
