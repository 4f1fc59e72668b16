/* The traces that profiles write, as input to a replay. */
#ifndef BENCH_INPUTS_PROFILE_TRACE_H
#define BENCH_INPUTS_PROFILE_TRACE_H

#include <stdbool.h>

/* Whether the file starts like a trace. It is false for a pipe, because looking would consume the
 * input. */
bool is_profile_trace(const char *path);

/* Returns the trace's buffer list as CSV text, to pass to free(). It warns if the trace lacks
 * events, and dies if it cannot be read or has no buffers. */
char *profile_trace_as_csv(const char *path, bool for_gpu);

#endif
