/* Getting more memory for a pool whose warm holes will not do. Except where it says otherwise, call
 * these with no lock held, because they may call the upstream. */
#ifndef ALLOC_POOL_SUPPLY_H
#define ALLOC_POOL_SUPPLY_H

#include "alloc/pool/blocks.h"
#include "alloc/pool/growth.h"
#include "alloc/pool/pool.h"

/* Takes one block, as block_from_span gives it, and adds a region if it must. Returns NULL, with
 * the error set, if there is no memory. `requested` is the caller's size, for that message. */
void *pool_grow(struct pool *pool, struct block_request request, size_t requested);

/* A region with room for `needed` bytes, for heap_add_region. NULL with the error set. */
struct region *pool_new_region(struct pool *pool, size_t needed);

/* Needs the heap's lock, and drops it. Then it does what is too slow to do under the lock: it
 * checks the cgroup's limit if the heap holds more than `held_before`, and collapses `growth`'s
 * chunks. */
void pool_unlock_after_growth(struct pool *pool, size_t held_before, struct growth growth);

#endif
