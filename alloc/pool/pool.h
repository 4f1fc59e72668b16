/* The pool: thread caches in front of a heap, whose regions come from an upstream allocator.
 * docs/architecture.md has the tour. */
#ifndef ALLOC_POOL_POOL_H
#define ALLOC_POOL_POOL_H

#include "alloc/allocator.h"
#include "alloc/os/checker.h"
#include "alloc/os/listed_lock.h"
#include "alloc/pool/cache.h"
#include "alloc/pool/forecast.h"
#include "alloc/pool/group.h"
#include "alloc/wrappers/core.h"

/* All zero unless the process runs under a memory checker. */
struct marks {
    enum checker checker;
    enum checker leak_checker;            /* the checker again, if it is told of each buffer */
    const struct allocator_ops *unmarked; /* the pool's usual table */
    struct allocator_ops ops;
    struct listed_lock listed;
    struct records records;
    size_t live_bytes;
};

struct pool {
    /* What the cached paths read, and is hardly ever written. */
    ta_allocator base;
    atomic_size_t largest_cached;
    uint8_t class_by_granules[LARGEST_CLASS_SIZE / GRANULE];
    struct cache_table caches;

    _Alignas(CACHE_LINE) struct heap heap;
    /* Under the heap's lock. */
    size_t waits; /* how often a thread had to wait for that lock in this tick */
    bool contended;
    ta_pool_options options;
    struct forecast forecast;
    double last_tick;
    double woken_at;
    double wake_not_before;    /* set when the decay thread fails to start */
    double reclaim_not_before; /* limits how often a full cgroup empties the caches */
    size_t used_at_last_tick;
    size_t process_peak; /* its peak RSS when pool_follow_process began to compare; or 0 */
    /* Written under the heap's lock, and read without it. */
    _Alignas(CACHE_LINE) atomic_bool needs_maintenance; /* after each use of the heap */
    atomic_bool watched;                                /* by the decay thread */

    /* Under the registry's lock. */
    struct pool *next;
    unsigned visitors; /* threads that work on it with no reference, which it must outlive */
    bool claimed_for_fork;

    _Atomic double resets_until; /* the time that resets of page attributes have used up */
    atomic_uint tag_owners;      /* a bit for each that is taken */
    struct marks marks;
    struct page_map map;
};

#define ALWAYS_CACHED_SIZE (32 * KIB)
#define SMALL_HEAP (32 * MIB)
#define LARGEST_REQUEST (MAP_REACH / 2)

/* Needs the heap's lock. Blocks above ALWAYS_CACHED_SIZE are rounded coarsely, and one that sits in
 * a cache stops the holes beside it from merging. So they are cached only if the heap is small
 * anyway, or if threads keep waiting for its lock. */
static inline void pool_update_caching(struct pool *pool) {
    bool all = pool->contended || heap_demand(&pool->heap) < SMALL_HEAP;
    atomic_store_explicit(&pool->largest_cached, all ? LARGEST_CLASS_SIZE : ALWAYS_CACHED_SIZE,
                          memory_order_relaxed);
}

static inline bool pool_caches(struct pool *pool, size_t size, size_t alignment) {
    return size <= atomic_load_explicit(&pool->largest_cached, memory_order_relaxed) &&
           alignment <= GRANULE;
}

/* `size` is from 1 to LARGEST_CLASS_SIZE. */
static inline unsigned pool_class_of(const struct pool *pool, size_t size) {
    return pool->class_by_granules[(size - 1) / GRANULE];
}

/* The cached paths, for a wrapper to inline. When they return false, go through the table. */
static ALWAYS_INLINE bool pool_try_allocate(struct pool *pool, unsigned size_class, void **block) {
    struct cache *cache = cache_at_home(&pool->caches);
    return LIKELY(cache && cache_pop(cache, size_class, block));
}

static ALWAYS_INLINE bool pool_try_free(struct pool *pool, unsigned size_class, void *block) {
    struct cache *cache = cache_at_home(&pool->caches);
    return LIKELY(cache && cache_push(cache, size_class, block));
}

extern const struct allocator_ops pool_ops;

/* Under a memory checker a pool has a copy of that table, in which this slot is unchanged. */
static inline bool is_pool(const ta_allocator *allocator) {
    return allocator->ops->owns == pool_ops.owns;
}

static inline struct pool *as_pool(ta_allocator *self) { return (struct pool *)self; }

/* The memory that it holds, in use or idle. It takes the heap's lock and no other. */
size_t pool_held_bytes(struct pool *pool);

#endif
