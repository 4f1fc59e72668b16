/* Feeds a trace to an analysis. Nothing in the file is trusted: a record that makes no sense where
 * it stands ends the replay, as damage does. */
#ifndef TRACKING_TRACE_REPLAY_H
#define TRACKING_TRACE_REPLAY_H

#include "tracking/profiler.h"
#include "tracking/trace/format.h"

#include <stdio.h>

/* A record that the analysis has just taken, with what its numbers stood for. */
struct event {
    enum record_type type;
    uint64_t time; /* in nanoseconds from the start; later than the event before */
    uint64_t thread;
    struct scope *scope;
    struct device *device;
    size_t buffer;
    size_t bytes;
};

/* Sees each event. It always gets a RECORD_END last, and before that a RECORD_CLOSE for each scope
 * that the trace left open. To give up, it sets the error and returns false. */
typedef bool event_visitor(void *context, const ta_profile *profile, const struct event *event);

/* The ended profile, or NULL with the error set. `visitor` may be NULL. */
ta_profile *trace_replay(const char *path, event_visitor *visitor, void *context);

/* For the exporters: TA_OK if all that was written to `out` so far has reached the file. */
ta_error flush_export(FILE *out);

#endif
