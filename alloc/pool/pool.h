/* The pool: thread caches in front of a heap, whose regions come from an upstream allocator.
 * docs/architecture.md has the tour. */
#ifndef ALLOC_POOL_POOL_H
#define ALLOC_POOL_POOL_H

#include "alloc/allocator.h"
#include "alloc/os/checker.h"
#include "alloc/os/listed_lock.h"
#include "alloc/pool/blocks.h"
#include "alloc/pool/cache.h"
#include "alloc/pool/forecast.h"
#include "alloc/pool/group.h"
#include "alloc/pool/growth.h"
#include "alloc/wrappers/core.h"

/* All zero unless the process runs under a memory checker. */
struct marks {
    enum checker checker;
    enum checker ledger; /* the checker again, if it is told of each buffer */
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
    size_t waits; /* for that lock, in this tick */
    bool contended;
    ta_pool_options options;
    struct forecast forecast;
    double last_tick;
    double woken_at;
    double wake_not_before;    /* after the thread failed to start */
    double reclaim_not_before; /* for the cgroup's sake */
    size_t used_at_last_tick;
    size_t process_peak; /* since the heap has had memory to spare and not grown; or 0 */
    /* Written under the heap's lock, and read without it. */
    _Alignas(CACHE_LINE) atomic_bool needs_tending; /* after each use of the heap */
    atomic_bool watched;                            /* by the decay thread */

    /* Under the registry's lock. */
    struct pool *next;
    bool visited; /* the decay thread is working on it, so it must not be destroyed */
    bool claimed_for_fork;

    atomic_int profiled_wrappers; /* that have no other pool between them and this */
    _Atomic double resets_until;  /* the time that resets of page attributes have used up */
    atomic_uint tag_owners;       /* a bit for each that is taken */
    struct marks marks;
    struct page_map map;
};

#define ALWAYS_CACHED_SIZE (32 * KIB)
#define SMALL_HEAP (32 * MIB)
#define LARGEST_REQUEST (MAP_REACH / 2)

/* With the heap locked. Larger blocks are rounded coarsely, and keep holes apart while they sit in
 * a cache. So they are cached only where the footprint is small anyway, or threads are fighting
 * over the heap. */
static inline void pool_update_caching(struct pool *pool) {
    bool all = pool->contended || heap_demand(&pool->heap) < SMALL_HEAP;
    atomic_store_explicit(&pool->largest_cached, all ? LARGEST_CLASS_SIZE : ALWAYS_CACHED_SIZE,
                          memory_order_relaxed);
}

/* ---- pool.c ---- */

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

/* The size of the span for a buffer that no cache will hold. Buffers of a power-of-two size, laid
 * end to end, would meet in the same cache sets when a kernel streams through several. So each
 * takes 17 more cache lines a MiB. Being in proportion keeps two buffers fitting the hole left by
 * one of twice their size. */
static inline size_t uncached_span_size(size_t size) {
    size_t stagger = round_down(size / (MIB / CACHE_LINE) * 17, GRANULE);
    return max_size(round_up(size, GRANULE) + stagger, MAP_PAGE);
}

static inline unsigned uncached_class(size_t span_size) {
    return span_size > LARGEST_CLASS_SIZE ? CLASS_LARGE : CLASS_UNCACHED;
}

/* Frees the end of an uncached buffer's span, and all of it if `keep` is 0. With no lock held. */
void pool_free_span_from(struct pool *pool, struct span *span, size_t keep);

/* ---- zeroing.c ---- */

/* Zeroes part of a live buffer, and leaves the pages that are not in memory out of it. */
void pool_clear(struct pool *pool, char *start, size_t size);

/* ---- resize.c ---- */

void *pool_resize(ta_allocator *self, void *ptr, struct resize request);

/* ---- marks.c ---- */

/* For a pool that has served nothing yet. */
void pool_start_marking(struct pool *pool, enum checker checker);

/* ---- supply.c: regions. Call these with no lock held. ---- */

/* One block, from wherever it takes, as block_from_span gives it. NULL, with the error set, if
 * there is no memory for it. `requested` is the caller's size, for the message. */
void *pool_grow(struct pool *pool, struct block_request request, size_t requested);
/* Cools holes of `smallest` bytes and up until the heap holds `keep`; returns free regions. */
void pool_shrink(struct pool *pool, size_t keep, size_t smallest);
/* A region with room for `needed` bytes, for heap_add_region. NULL with the error set. */
struct region *pool_new_region(struct pool *pool, size_t needed);
void pool_return_regions(struct pool *pool, struct region *regions);
/* Except this one: it drops the heap's lock, and does what the growth since `held_before` needs. */
void pool_unlock_after_growth(struct pool *pool, size_t held_before, struct growth growth);

/* ---- decay.c: when idle memory goes back ---- */

/* A heap that holds less is worth neither a thread nor a look at the cgroup. */
#define WORTH_WATCHING (8 * MIB)

/* With the heap locked, after the options, `watched` or the heap's size have changed. */
void pool_update_tending(struct pool *pool);
/* With no lock held: applies the caps on idle memory and wakes the decay thread. */
void pool_tend(struct pool *pool);

static inline void pool_tend_if_needed(struct pool *pool) {
    if (UNLIKELY(atomic_load_explicit(&pool->needs_tending, memory_order_relaxed))) {
        pool_tend(pool);
    }
}

/* With no lock held: does the work that is due, and returns the seconds until there is more. */
double pool_decay(struct pool *pool, double now);
/* With no lock held: gives back as much as the cgroup is too full by, or will be once `growth` more
 * bytes are touched. */
void pool_make_way(struct pool *pool, size_t growth);
/* With no lock held: gives idle memory back if the rest of the process is raising its peak. Returns
 * the seconds until it should look again. */
double pool_follow_process(struct pool *pool);
/* With the heap locked: forgets past demand. */
void pool_forget_demand(struct pool *pool);

/* ---- registry.c: what all pools share ---- */

void registry_add(struct pool *pool);
void registry_remove(struct pool *pool);
/* What the pools with profiled wrappers hold, in use or idle. */
size_t registry_profiled_bytes(void);
/* Arranges for this thread's caches to be retired at its exit. False if it is too late. */
bool registry_watch_thread(void);
/* Makes sure that the decay thread will see a pool that has just become watched. False if the
 * thread cannot be started. */
bool registry_wake_decay(void);

/* ---- options.c ---- */

/* Copies and checks a caller's options. */
ta_error pool_options_read(ta_pool_options *ours, const ta_pool_options *theirs);
ta_error pool_options_write(ta_pool_options *theirs, const ta_pool_options *ours);
/* Reads TENSALLOC_PAGE_MOVES, which every pool obeys. */
ta_error pool_moves_from_environment(bool *allowed);
/* Overrides `options` with the TENSALLOC_* variables that are set. */
ta_error pool_options_from_environment(ta_pool_options *options);

#endif
