/* Buffers that have been freed, and that a report still needs. */
#ifndef TRACKING_ANALYSIS_LIFETIMES_H
#define TRACKING_ANALYSIS_LIFETIMES_H

#include "tracking/analysis/array.h"
#include "tracking/analysis/charge.h"

#define STILL_ALIVE UINT64_MAX

/* A buffer is alive after each of its device's events from `charge.event` to just before `end`. */
struct lifetime {
    struct charge charge;
    uint64_t end;
    bool is_scratch;   /* the op that made it was still running at its end */
    bool is_temporary; /* it has no role, and is short-lived as docs/figures.md defines */
};

struct lifetimes {
    struct lifetime *items;
    size_t count;
    size_t capacity;
};

bool lifetimes_grow(struct lifetimes *list, size_t needed);

/* False if there is no memory. The room is not written to, and so costs none until it is used. */
static inline bool lifetimes_reserve(struct lifetimes *list, size_t needed) {
    return LIKELY(needed <= list->capacity) || lifetimes_grow(list, needed);
}

/* ---- The excerpt ----
 * Advice is worked out by editing the events around the peak. A live profile has no trace to read
 * them from, so each device keeps the buffers of the step that has its peak. */

enum {
    MAX_EXCERPT_BUFFERS = 65536,
    /* Smaller buffers are left out, as are those under the peak divided by the second figure. */
    SMALLEST_IN_EXCERPT = 1024,
    EXCERPT_RESOLUTION = 16384,
};

/* The events after `start`, up to and with `end`. */
struct excerpt {
    uint64_t start, end;
    bool is_whole_step;     /* false if the step had too many buffers, and this is a part of it */
    bool lacks_buffers;     /* for want of memory */
    struct lifetimes freed; /* that were alive at any of those events */
};

struct excerpts {
    struct excerpt current; /* it has no end yet */
    struct excerpt kept;    /* the last that had the peak */
};

static inline bool belongs_in_excerpt(size_t bytes, size_t peak) {
    return bytes >= SMALLEST_IN_EXCERPT && bytes >= peak / EXCERPT_RESOLUTION;
}

void excerpts_init(struct excerpts *excerpts);
/* For new ones that start after `last_event`, and so lack what was freed up to there. */
void excerpts_lose(struct excerpts *excerpts, uint64_t last_event);
void excerpts_destroy(struct excerpts *excerpts);

/* `peak_event` is the event that reached the device's peak so far. */
void excerpts_add(struct excerpts *excerpts, const struct lifetime *freed, uint64_t peak_event);
void excerpts_end_step(struct excerpts *excerpts, uint64_t last_event, uint64_t peak_event);
const struct excerpt *excerpt_of_peak(const struct excerpts *excerpts, uint64_t peak_event);

#endif
