/* Starts a replay again from the state in a bounded trace, when the events that it was to take next
 * have been overwritten. */
#ifndef TRACKING_TRACE_RESTORE_H
#define TRACKING_TRACE_RESTORE_H

#include "tracking/trace/replay.h"

enum restored {
    RESTORED,
    RESTORE_OVERTAKEN, /* the writer has moved on meanwhile, so another try may succeed */
    RESTORE_DAMAGED,
    RESTORE_TOO_NEW,
    RESTORE_NO_MEMORY,
};

/* A failure leaves the replay as it was. If the chosen part has no whole state, the other serves.
 */
enum restored restore(struct replay *replay, bool tries_older_part);

#endif
