/* The list of all pools, for what must visit each of them: a thread's exit, the decay thread, and
 * fork. */
#ifndef ALLOC_POOL_REGISTRY_H
#define ALLOC_POOL_REGISTRY_H

#include "alloc/pool/pool.h"

extern struct lock registry_lock;

/* These take the lock. Removing waits until every visit to the pool has ended. */
void registry_add(struct pool *pool);
void registry_remove(struct pool *pool);

/* Needs the lock. The other pools follow by `next`. */
struct pool *registry_first(void);

/* For work on a listed pool that cannot be done under the lock. The first drops the lock, and the
 * second takes it again. The pool stays listed in between, so a walk can go on from it. */
void registry_begin_visit(struct pool *pool);
void registry_end_visit(struct pool *pool);

#endif
