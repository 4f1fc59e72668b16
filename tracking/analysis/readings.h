/* A device's level at regular times.
 *
 * The timeline's points are spaced by events, so a sleep or a slow phase can lie between two of
 * them. A reading is taken whenever the clock passes a multiple of a period, and shows what was
 * alive then. The period doubles as the run goes on, which bounds the list. */
#ifndef TRACKING_ANALYSIS_READINGS_H
#define TRACKING_ANALYSIS_READINGS_H

#include "tracking/analysis/history.h"

enum { MAX_READINGS = 512, FIRST_PERIOD_BITS = 20 };

/* The level did not change from the point's time to `until`. Its `reserved` is of that time. */
struct reading {
    struct point point;
    uint64_t until;
};

struct readings {
    size_t count;
    uint64_t last_event;     /* no reading is of a later event */
    struct role_bytes later; /* changes that belong to the next reading */
    struct reading items[MAX_READINGS];
};

/* The period is a power of two: about a millisecond, or the shortest that has fewer than
 * MAX_READINGS multiples up to `time`. */
static inline int reading_period_bits(uint64_t time) {
    return 64 - __builtin_clzll(time / MAX_READINGS | ((1U << FIRST_PERIOD_BITS) - 1));
}

/* Whether the clock passes a multiple of the period on its way between two times. */
static inline bool reading_is_due(uint64_t from, uint64_t to) {
    return UNLIKELY((from ^ to) >> FIRST_PERIOD_BITS != 0) &&
           (from ^ to) >> reading_period_bits(to) != 0;
}

/* Takes a reading that is due. Its roles are filled in here. */
void readings_add(struct readings *readings, const struct reading *reading);

/* The index of the first reading at or after an event, or else `count`. */
size_t first_reading_from(const struct readings *readings, uint64_t event);

/* Counts a buffer that was alive from one event until just before another. */
void readings_add_lifetime(struct readings *readings, uint64_t first, uint64_t end, size_t slot,
                           size_t bytes);

#endif
