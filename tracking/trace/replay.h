/* Feeds a trace to an analysis. Nothing in the file is trusted: a record that makes no sense where
 * it stands ends the replay, as damage does. */
#ifndef TRACKING_TRACE_REPLAY_H
#define TRACKING_TRACE_REPLAY_H

#include "tracking/profiler.h"
#include "tracking/trace/input.h"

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
 * that the trace left open. To give up, it sets the error and returns false.
 *
 * If the trace has dropped events, it first gets a RECORD_STATE_END. The devices, open scopes and
 * live buffers of that moment follow, the last as RECORD_INHERIT, with the analysis already
 * counting them all. */
typedef bool event_visitor(void *context, const ta_profile *profile, const struct event *event);

struct replay {
    const char *path; /* borrowed */
    struct input input;
    ta_profile *profile;
    struct analysis *analysis;
    event_visitor *visitor; /* may be NULL */
    void *context;
    uint64_t clock;
    struct event event;
};

enum replay_stop {
    REPLAY_OUT_OF_RECORDS, /* `input.end` says why; the input may have more once it is resumed */
    REPLAY_OVER,           /* nothing that follows in the file may be taken */
    REPLAY_FAILED,         /* the error is set; a record that found no memory is the next again */
};

/* The caller closes the input and frees the profile. False with the error set. */
bool replay_open(struct replay *replay, const char *path);
/* Takes the input's records. Unless the last is the end record, the profile's flaw says why. */
enum replay_stop replay_records(struct replay *replay);
/* Ends the profile. False if the visitor gave up. */
bool replay_end(struct replay *replay);

/* All three steps: the ended profile, or NULL with the error set. `visitor` may be NULL. */
ta_profile *trace_replay(const char *path, event_visitor *visitor, void *context);

/* For the exporters: TA_OK if all that was written to `out` so far has reached the file. */
ta_error flush_export(FILE *out);

#endif
