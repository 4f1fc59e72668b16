/* Several pools that act as one allocator. A request goes to the pool of the CPU that the caller is
 * running on, and a free to the pool that the buffer came from. */
#ifndef ALLOC_POOL_GROUP_H
#define ALLOC_POOL_GROUP_H

#include "alloc/allocator.h"

struct pool;

struct pool_group {
    ta_allocator base;
    size_t pool_count;
    ta_allocator **pools; /* the group holds one reference to each */
    size_t cpu_count;
    ta_allocator *by_cpu[];
};

/* An empty group with one reference, or NULL with the error set. The caller adds at least one pool,
 * and gives every CPU one of them, before the group is used. `name` must outlive it. */
struct pool_group *pool_group_new(const char *name, size_t most_pools, size_t cpu_count);

/* The pools that `allocator` consists of, by index, and then NULL: itself if it is a pool, or the
 * members of a group. */
struct pool *pool_behind(ta_allocator *allocator, size_t index);

/* The outermost layer of `allocator` that is a pool or a group of them, or NULL. */
ta_allocator *pool_layer_of(ta_allocator *allocator);

#endif
