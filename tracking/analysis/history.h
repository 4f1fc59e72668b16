/* A device's past, in bounded space: a list of steps, and a timeline of live bytes.
 *
 * When either is full, neighbours merge in pairs and each entry stands for twice as much from then
 * on. Of two the higher survives, so peaks stay exact. Adding cannot fail: without memory to grow,
 * a list merges early. */
#ifndef TRACKING_ANALYSIS_HISTORY_H
#define TRACKING_ANALYSIS_HISTORY_H

#include "tracking/analysis/names.h"

enum { MAX_STEP_ENTRIES = 16384, MAX_POINTS = 8192, MAX_HOLDERS = 12, PLOTTED_ROLES = 12 };

struct step {
    size_t first; /* counted from 1 */
    size_t count;
    size_t peak;
    name_id peak_path;
    size_t peak_reserved;
    /* These three are of its end. */
    size_t live;
    uint64_t event;
    uint64_t time;
};

struct steps {
    struct step *entries;
    size_t count;
    size_t capacity;
    size_t stride; /* the steps in a full entry */
};

/* The largest few, largest first, up to the first that holds nothing. Zero is the empty list. */
struct holders {
    name_id ids[MAX_HOLDERS];
    size_t held[MAX_HOLDERS];
};

/* By the id of a role, except that the first entry is for temporaries. Other buffers without a
 * role, and roles with a higher id, are left out. */
struct role_bytes {
    size_t bytes[PLOTTED_ROLES];
};

static inline void role_bytes_add(struct role_bytes *sum, const struct role_bytes *more) {
    for (size_t i = 0; i < PLOTTED_ROLES; i++) {
        sum->bytes[i] += more->bytes[i];
    }
}

/* The highest moment of a stretch of allocations and frees. */
struct point {
    uint64_t event;
    uint64_t time;
    size_t step;
    size_t bytes;
    size_t rss;
    size_t reserved; /* the most at any event of the stretch */
    struct holders holders;
    /* The change since the point before, which wraps around for a fall. A role may be learnt long
     * after its buffer was made, and this way that alters only two points. */
    struct role_bytes roles;
};

struct timeline {
    struct point *points; /* fewer than MAX_POINTS, which leaves one for the stretch under way */
    size_t count;
    size_t capacity;
    uint64_t stride; /* the events in a stretch: a power of two */
};

/* False if there is no memory. Pass the arrays to free(). */
bool steps_init(struct steps *steps);
bool timeline_init(struct timeline *timeline);

/* One entry for two that follow each other. */
struct step steps_joined(struct step earlier, struct step later);
void steps_add(struct steps *steps, struct step step);
/* Adds the point that the caller has filled in at `points[count]`, where there is always room.
 * `later` has the changes in roles that belong to the next point, and a merge may add to them. */
void timeline_add(struct timeline *timeline, struct role_bytes *later);

/* The index of the first point at or after an event. `points` must have that event's stretch. */
static inline size_t first_point_from(const struct point *points, uint64_t stride, uint64_t event) {
    size_t stretch = event >> __builtin_ctzll(stride);
    return stretch + (points[stretch].event < event);
}

/* The event with which the next stretch begins. */
static inline uint64_t timeline_boundary(const struct timeline *timeline) {
    return (timeline->count + 1) * timeline->stride;
}

/* Lists a holder, if it is among the largest. */
void holders_consider(struct holders *holders, name_id holder, size_t bytes);

#endif
