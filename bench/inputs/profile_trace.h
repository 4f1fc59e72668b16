/* The traces that profiles write, as input to a replay. */
#ifndef BENCH_PROFILE_TRACE_H
#define BENCH_PROFILE_TRACE_H

#include <stdbool.h>

/* Only a regular file can be one, since looking must not consume a pipe. */
bool is_profile_trace(const char *path);

/* Its buffer list, for free(). Warns of a trace that lacks events, and dies of one that cannot be
 * read or has no buffers. */
char *profile_trace_as_csv(const char *path, bool for_gpu);

#endif
