#include "alloc/pool/allocate.h"

#include "alloc/error.h"
#include "alloc/pool/maintenance.h"
#include "alloc/pool/release.h"
#include "alloc/pool/slab.h"
#include "alloc/pool/supply.h"
#include "alloc/pool/thread_exit.h"
#include "alloc/pool/zeroing.h"
#include "alloc/preconditions.h"

#include <assert.h>
#include <string.h>

enum { WAITS_FOR_CONTENTION = 32 };
/* glibc unmaps every buffer of this size at its free, so programs count on its page attributes
 * being gone. */
#define LARGE_ENOUGH_TO_RESET (32 * MIB)

static struct cache *own_cache(struct pool *pool) {
    struct cache *cache = cache_at_home(&pool->caches);
    if (!cache) {
        cache = cache_find(&pool->caches);
    }
    if (!cache && retire_caches_at_thread_exit()) {
        cache = cache_create(&pool->caches);
    }
    return cache;
}

/* ---- Allocating ---- */

/* A new slab comes whole, and the slots that are not needed go to this thread's cache. */
static void *grow_for_class(struct pool *pool, unsigned size_class, size_t requested) {
    char *block = pool_grow(pool, request_for_class(size_class), requested);
    if (block && is_slab_class(size_class)) {
        for (size_t i = slab_slot_count(size_class) - 1; i > 0; i--) {
            pool_deallocate(&pool->base, block + i * class_size(size_class), TA_STREAM_NONE);
        }
    }
    return block;
}

static NOINLINE void *allocate_in_class(struct pool *pool, unsigned size_class, size_t requested) {
    struct cache *cache = own_cache(pool);
    void *block = NULL;
    if (cache) {
        lock_acquire(&cache->lock);
        cache->budget = caches_budget(&pool->caches);
        block = cache_refill(cache, cache_depot(&pool->caches), &pool->heap, size_class);
        lock_release(&cache->lock);
    } else {
        lock_acquire(&pool->heap.lock);
        blocks_take(&pool->heap, size_class, &block, 1);
        lock_release(&pool->heap.lock);
    }
    if (!block) {
        return grow_for_class(pool, size_class, requested);
    }
    pool_maintain_if_needed(pool);
    return block;
}

/* Takes the heap's lock from another thread, and caches more sizes if that keeps happening. */
static NOINLINE void wait_for_heap(struct pool *pool) {
    lock_acquire_contended(&pool->heap.lock);
    if (++pool->waits == WAITS_FOR_CONTENTION) {
        pool->contended = true;
        pool_update_caching(pool);
    }
}

/* A block that is a span of its own. */
static ALWAYS_INLINE void *take_span(struct pool *pool, struct block_request request,
                                     size_t requested) {
    struct heap *heap = &pool->heap;
    if (UNLIKELY(!lock_try(&heap->lock))) {
        wait_for_heap(pool);
    }
    struct span *span = heap_take(heap, request.span_size, request.span_alignment);
    if (UNLIKELY(!span)) {
        lock_release(&heap->lock);
        return pool_grow(pool, request, requested);
    }
    void *block = span->start;
    page_map_set(&pool->map, block, request.size_class, span);
    lock_release(&heap->lock);
    pool_maintain_if_needed(pool);
    return block;
}

/* Whoever asks for whole pages may mean to protect, lock or advise them. So the buffer shares none
 * with a neighbour, and they are reset at its free. */
static NOINLINE void *allocate_pages(struct pool *pool, size_t size, size_t alignment) {
    size_t span_size = round_up(uncached_span_size(size), os_page_size());
    unsigned size_class = uncached_class(span_size);
    void *block = take_span(pool, (struct block_request){size_class, span_size, alignment}, size);
    if (block) {
        page_map_span(&pool->map, block, size_class)->flags.resets_attributes = true;
    }
    return block;
}

static NOINLINE void *allocate_uncached(struct pool *pool, size_t size, size_t alignment) {
    /* Slabs start on a page, and a class that holds a multiple of the alignment is one too. */
    if (UNLIKELY(round_up(size, alignment) <= LARGEST_SLAB_SIZE)) {
        return allocate_in_class(pool, class_of_size(round_up(size, alignment)), size);
    }
    if (UNLIKELY(size > LARGEST_REQUEST)) {
        return error_out_of_memory(size, "that is more than the address space");
    }
    if (UNLIKELY(alignment >= MAP_PAGE)) {
        return allocate_pages(pool, size, alignment);
    }
    size_t span_size = uncached_span_size(size);
    return take_span(pool, (struct block_request){uncached_class(span_size), span_size, alignment},
                     size);
}

void *pool_allocate(ta_allocator *self, size_t size, size_t alignment, ta_stream stream) {
    assert(is_checked_request(self, size, alignment));
    (void)stream;
    struct pool *pool = as_pool(self);
    if (UNLIKELY(!pool_caches(pool, size, alignment))) {
        return allocate_uncached(pool, size, alignment);
    }
    unsigned size_class = pool_class_of(pool, size);
    void *block = NULL;
    if (pool_try_allocate(pool, size_class, &block)) {
        return block;
    }
    return allocate_in_class(pool, size_class, size);
}

void *pool_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    struct pool *pool = as_pool(self);
    void *block = NULL;
    if (round_up(size, alignment) <= LARGEST_SLAB_SIZE) {
        block = pool_allocate(self, size, alignment, TA_STREAM_NONE);
        return block ? memset(block, 0, size) : NULL;
    }
    if (pool_caches(pool, size, alignment)) {
        unsigned size_class = pool_class_of(pool, size);
        if (pool_try_allocate(pool, size_class, &block)) {
            return memset(block, 0, size);
        }
        /* Not by way of the cache, which does not know whether a block has been used. */
        block = take_span(pool, request_for_class(size_class), size);
    } else {
        block = allocate_uncached(pool, size, alignment);
    }
    if (block) {
        struct span *span = page_map_span(&pool->map, block, page_map_class(&pool->map, block));
        pool_clear(pool, block, min_size(size, span->size - span->zeroed_bytes));
    }
    return block;
}

/* ---- Freeing ---- */

static NOINLINE void free_in_class(struct pool *pool, void *block, unsigned size_class) {
    struct cache *cache = own_cache(pool);
    if (cache) {
        lock_acquire(&cache->lock);
        cache->budget = caches_budget(&pool->caches);
        cache_spill(cache, cache_depot(&pool->caches), &pool->heap, size_class, block);
        lock_release(&cache->lock);
    } else {
        lock_acquire(&pool->heap.lock);
        blocks_give(&pool->heap, size_class, &block, 1);
        lock_release(&pool->heap.lock);
    }
    pool_maintain_if_needed(pool);
}

static inline bool may_have_attributes(const struct span *span) {
    return span->flags.resets_attributes || span->size >= LARGE_ENOUGH_TO_RESET;
}

/* A reset takes five system calls, which is nothing beside filling a large buffer. Only a program
 * that leaves its buffers untouched can free them faster than this allows. */
static bool has_time_for_reset(struct pool *pool) {
    static const double INTERVAL = 0.0005;
    static const double BURST = 0.5;
    double now = os_coarse_now();
    double spent_until = atomic_load_explicit(&pool->resets_until, memory_order_relaxed);
    if (spent_until > now + BURST) {
        return false;
    }
    atomic_store_explicit(&pool->resets_until, (spent_until > now ? spent_until : now) + INTERVAL,
                          memory_order_relaxed);
    return true;
}

/* Memcheck would report the calls as uses of freed memory. */
static bool should_reset(struct pool *pool, const struct span *span) {
    return may_have_attributes(span) && pool->heap.regions.can_discard &&
           pool->marks.checker != CHECKER_MEMCHECK &&
           (span->flags.resets_attributes || has_time_for_reset(pool));
}

NOINLINE void pool_free_span_from(struct pool *pool, struct span *span, size_t keep) {
    assert(keep < span->size && keep % GRANULE == 0);
    struct heap *heap = &pool->heap;
    struct range pages =
        aligned_part((struct range){span->start + keep, span->size - keep}, os_page_size());
    bool needs_unmapping =
        pages.size > 0 && should_reset(pool, span) && !os_reset_attributes(pages.start, pages.size);
    lock_acquire(&heap->lock);
    struct span *freed = NULL;
    if (keep == 0) {
        page_map_clear(&pool->map, span->start);
        freed = span;
    } else if (heap_reserve_spans(heap, 1)) {
        span->flags.resets_attributes = may_have_attributes(span);
        freed = heap_split(heap, span, span->size - keep);
        page_map_set(&pool->map, span->start, uncached_class(keep), span);
    }
    struct span *hole = freed ? heap_give(heap, freed) : NULL;
    if (hole && needs_unmapping) {
        heap_unmap(heap, hole, pages);
    }
    lock_release(&heap->lock);
    pool_maintain_if_needed(pool);
}

static NOINLINE void free_uncached(struct pool *pool, void *ptr, unsigned size_class) {
    struct span *span = pool_uncached_span(pool, ptr, size_class);
    if (UNLIKELY(span && may_have_attributes(span))) {
        pool_free_span_from(pool, span, 0);
    } else if (span) {
        lock_acquire(&pool->heap.lock);
        page_map_clear(&pool->map, ptr);
        heap_give(&pool->heap, span);
        lock_release(&pool->heap.lock);
        pool_maintain_if_needed(pool);
    }
}

void pool_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    (void)stream;
    struct pool *pool = as_pool(self);
    unsigned size_class = page_map_class(&pool->map, ptr);
    if (UNLIKELY(!is_cached_class(size_class))) {
        free_uncached(pool, ptr, size_class);
        return;
    }
    if (!pool_try_free(pool, size_class, ptr)) {
        free_in_class(pool, ptr, size_class);
    }
}
