/* Reading the traces that profiles write. docs/trace-format.md has the format.
 *
 * A file that cannot be read fails with TA_ERROR_IO; one that is no trace, or is of a newer
 * version, with TA_ERROR_BAD_FILE. A trace is streamed: memory does not grow with its length. */
#ifndef TENSALLOC_TRACE_H
#define TENSALLOC_TRACE_H

#include <stdio.h>
#include <tensalloc/profiler.h>

/* An ended profile, for ta_profile_free, with the figures that the live one had. Of a trace that
 * is cut short or damaged, or needs a later release from some record on, it has the events up to
 * there; ta_profile_trace_status tells. */
TA_API ta_profile *ta_trace_read(const char *path);

/* These two convert the events that ta_trace_read would take, and leave `out` open and flushed. */

/* JSON for Perfetto: a slice for each scope, and counters of each device's live and reserved bytes.
 */
TA_API ta_error ta_trace_write_perfetto(const char *path, FILE *out);

/* One device's buffers as the CSV that tensalloc-bench replays. `device` is named as in the report;
 * NULL is "cpu". */
TA_API ta_error ta_trace_write_buffer_list(const char *path, const char *device, FILE *out);

#endif
