/* The list of all pools, for what must visit each of them: a thread's exit, the decay thread, and
 * fork. */
#ifndef ALLOC_POOL_REGISTRY_H
#define ALLOC_POOL_REGISTRY_H

#include "alloc/pool/pool.h"

extern struct lock registry_lock;

/* These take the lock. Removing waits until the decay thread has finished with the pool. */
void registry_add(struct pool *pool);
void registry_remove(struct pool *pool);

/* Needs the lock. The other pools follow by `next`. */
struct pool *registry_first(void);

#endif
