/* Whether a pool needs attention besides its requests. All of this is under the heap's lock.
 *
 * A pool is watched by the decay thread from when its heap is used until it has been quiet for a
 * tick and has nothing more to give back. */
#ifndef ALLOC_POOL_WATCH_H
#define ALLOC_POOL_WATCH_H

#include "alloc/pool/pool.h"

/* A heap that holds less is worth neither a thread nor a look at the cgroup. */
#define WORTH_WATCHING (8 * MIB)

bool pool_wants_watching(const struct pool *pool);
void pool_set_watched(struct pool *pool, bool watched);

/* How often the decay thread works on this pool. */
double pool_tick_seconds(const struct pool *pool);

/* Recomputes `needs_maintenance`. Call it after the options or the heap's size have changed. */
void pool_update_maintenance(struct pool *pool);

#endif
