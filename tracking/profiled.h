/* The wrapper that profiles see. It knows its live buffers even between profiles, because those
 * made before a profile, the weights above all, are most of many peaks.
 *
 * Over any upstream it can keep them in its records, under the profiler's lock: see profiled.c.
 * Straight over a pool it leaves that to the pool's tags, and has records only during a profile, so
 * that it needs no lock at other times: see profiled_pool.c. */
#ifndef TRACKING_PROFILED_H
#define TRACKING_PROFILED_H

#include "alloc/wrappers/core.h"
#include "tracking/profiler.h"

struct profiled {
    struct wrapper wrapper; /* a record's number means something only during a profile */
    struct pool *pool;  /* the upstream, if that is one pool whose cached paths can be inlined */
    unsigned tag_owner; /* 0 if it does not use tags */
    atomic_bool is_watched; /* it uses tags, and its calls must be recorded too */

    struct profiled *next;
    struct device *device; /* in the active profile; NULL between profiles */
};

static inline struct profiled *as_profiled(ta_allocator *self) { return (struct profiled *)self; }

/* ---- profiled.c ---- */

/* Call it at the start of a call that will be counted, with no lock held. */
void profiled_sample_if_due(void);
/* Adds the running op and the largest holders to an out-of-memory error, and returns NULL. */
void *profiled_explain_failure(struct profiled *profiled, size_t size);
void profiled_destroy(ta_allocator *self);

/* These need the lock and an active profile. They give a record its number in that profile, and
 * return false if there is no memory for it. */
bool profiled_count_older(struct profiled *profiled, ta_profile *profile, struct buffer *buffer);
bool profiled_count_allocation(struct profiled *profiled, struct buffer *buffer);
/* And these take a record that has one. */
void profiled_count_free(const struct buffer *buffer);
void profiled_count_resize(struct wrapper *wrapper, struct buffer *buffer, size_t requested,
                           size_t allocated);

/* ---- profiled_pool.c ---- */

/* Makes a new wrapper use tags, if its upstream has any to spare. */
void profiled_start_tagging(struct profiled *profiled);
void profiled_stop_tagging(struct profiled *profiled);
/* These need the lock. They make records of the tagged buffers for a profile, and drop them. */
bool profiled_watch_tags(struct profiled *profiled, ta_profile *profile);
void profiled_unwatch_tags(struct profiled *profiled);

#endif
