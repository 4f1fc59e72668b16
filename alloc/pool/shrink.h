/* Making a pool smaller on purpose. Except where it says otherwise, call these with no lock held.
 */
#ifndef ALLOC_POOL_SHRINK_H
#define ALLOC_POOL_SHRINK_H

#include "alloc/pool/pool.h"

/* Releases holes of `smallest` bytes and up until the heap holds `keep`, and gives the regions that
 * are then free back to the upstream. */
void pool_shrink(struct pool *pool, size_t keep, size_t smallest);

/* Gives back as much as the cgroup is too full by, or will be once `growth` more bytes are touched.
 */
void pool_relieve_cgroup(struct pool *pool, size_t growth);

/* Frees a chain of regions that are not in the heap, and what they took from the upstream. */
void pool_return_regions(struct pool *pool, struct region *regions);

/* Needs the heap's lock. Makes the bytes now in use count as all that the program has needed. */
void pool_forget_demand(struct pool *pool);

#endif
