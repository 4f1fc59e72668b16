/* The wrapper that profiles see. It has two ways of knowing its live buffers.
 *
 * Over any upstream it keeps them in its records, under the profiler's lock: see profiled.c.
 * Straight over a pool it leaves that to the pool's tags, and has records only during a profile, so
 * that it needs no lock at other times: see profiled_pool.c. */
#ifndef TRACKING_PROFILED_H
#define TRACKING_PROFILED_H

#include "alloc/wrappers/core.h"
#include "tracking/producer.h"
#include "tracking/sample.h"

struct profiled {
    struct wrapper wrapper;
    struct pool *pool;  /* the upstream, if that is one pool whose cached paths can be inlined */
    unsigned tag_owner; /* 0 if it does not use tags */
    atomic_bool is_watched; /* it uses tags, and a profile is active that must see its calls */

    struct producer producer;
    struct sampled_allocator sampled;
};

static inline struct profiled *as_profiled(ta_allocator *self) { return (struct profiled *)self; }

/* The first step of destroying one: profiles and samples no longer look at it. */
static inline void profiled_unlist(struct profiled *profiled) {
    profiler_enter();
    producer_remove(&profiled->producer);
    sample_remove_allocator(&profiled->sampled);
    profiler_leave();
}

/* Takes the record of `ptr` out, and counts the free if a profile is active. False if there is no
 * such record. Call it without the lock. */
static inline bool profiled_remove_record(struct profiled *profiled, const void *ptr) {
    struct buffer_map *map = &profiled->wrapper.records.map;
    producer_sample_if_due();
    profiler_enter();
    struct buffer *buffer = buffer_map_find(map, ptr);
    if (LIKELY(buffer)) {
        if (profiled->producer.device) {
            producer_count_free(buffer);
        }
        buffer_map_remove(map, buffer);
    }
    profiler_leave();
    return buffer != NULL;
}

/* Gives a new wrapper the tables of profiled_pool.c, if its upstream has tags to spare. */
void profiled_start_tagging(struct profiled *profiled);

#endif
