/* The work that may be due after any use of the heap: applying the caps on idle memory and address
 * space, and waking the decay thread. Call these without the locks of the pool. */
#ifndef ALLOC_POOL_MAINTENANCE_H
#define ALLOC_POOL_MAINTENANCE_H

#include "alloc/pool/pool.h"

void pool_maintain(struct pool *pool);

static inline void pool_maintain_if_needed(struct pool *pool) {
    if (UNLIKELY(atomic_load_explicit(&pool->needs_maintenance, memory_order_relaxed))) {
        pool_maintain(pool);
    }
}

#endif
