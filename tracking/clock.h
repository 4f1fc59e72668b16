/* Tells the active profile's analysis the time, before an event. All of this needs the lock.
 *
 * The exact clock costs a good part of an event, so most events look only at the kernel's coarse
 * one, which is a load from memory. The exact one is read when that has moved, and where a stretch
 * of the timeline begins. So an event's time is early by no more than a tick of the kernel, a few
 * milliseconds, and never by more than its stretch has lasted. */
#ifndef TRACKING_CLOCK_H
#define TRACKING_CLOCK_H

#include "tracking/profiler.h"

#include <time.h>

static inline uint64_t clock_nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline void clock_start(ta_profile *profile) {
    profile->clock.start = clock_nanoseconds(CLOCK_MONOTONIC);
    profile->clock.times_each_event = profile->trace && !(profile->flags & TA_PROFILE_UNTIMED);
}

/* An imported profile is given its times instead. */
static inline void clock_read(ta_profile *profile) {
    if (!profile->analysis.is_imported) {
        analysis_set_time(&profile->analysis,
                          clock_nanoseconds(CLOCK_MONOTONIC) - profile->clock.start);
    }
}

/* For an event that is on no timeline, such as the beginning of a scope. */
static inline void clock_read_for_trace(ta_profile *profile) {
    if (UNLIKELY(profile->clock.times_each_event)) {
        clock_read(profile);
    }
}

/* For an allocation or a free on that device. */
static inline void clock_read_if_due(ta_profile *profile, const struct device *device) {
    if (!profile->clock.times_each_event &&
        device->events + 1 != timeline_boundary(&device->timeline)) {
        uint64_t tick = clock_nanoseconds(CLOCK_MONOTONIC_COARSE);
        if (LIKELY(tick == profile->clock.tick)) {
            return;
        }
        profile->clock.tick = tick;
    }
    clock_read(profile);
}

#endif
