/* The pool's table as a ta_allocator. */
#include "alloc/pool/pool.h"

#include "alloc/pool/allocate.h"
#include "alloc/pool/registry.h"
#include "alloc/pool/release.h"
#include "alloc/pool/resize.h"
#include "alloc/pool/shrink.h"

static size_t pool_allocated_size(ta_allocator *self, const void *ptr) {
    unsigned size_class = page_map_class(&as_pool(self)->map, ptr);
    if (is_cached_class(size_class)) {
        return class_size(size_class);
    }
    struct span *span = pool_uncached_span(as_pool(self), ptr, size_class);
    return span ? span->size : 0;
}

static bool pool_owns(ta_allocator *self, const void *ptr) {
    return (uintptr_t)ptr < MAP_REACH && page_map_class(&as_pool(self)->map, ptr) != CLASS_NONE;
}

static void pool_stats(ta_allocator *self, ta_stats *stats) {
    struct pool *pool = as_pool(self);
    struct heap *heap = &pool->heap;
    size_t cached = caches_claim(&pool->caches) ? caches_bytes(&pool->caches) : 0;
    lock_acquire(&heap->lock);
    caches_unclaim(&pool->caches);
    stats->live_bytes = heap->used_bytes - heap->free_slot_bytes - cached;
    stats->idle_bytes = heap_held_bytes(heap) - stats->live_bytes - heap_absent_bytes(heap);
    stats->reserved_bytes = heap->regions.mapped_bytes;
    lock_release(&heap->lock);
}

static void pool_trim(ta_allocator *self) {
    struct pool *pool = as_pool(self);
    caches_reclaim(&pool->caches, &pool->heap);
    /* First, so that what other threads free during the shrink is left for decay to find. */
    lock_acquire(&pool->heap.lock);
    pool_forget_demand(pool);
    lock_release(&pool->heap.lock);
    pool_shrink(pool, 0, 0);
}

static void pool_destroy(ta_allocator *self) {
    struct pool *pool = as_pool(self);
    ta_allocator *upstream = self->upstream;
    registry_remove(pool);
    caches_destroy(&pool->caches, &pool->heap);
    pool_return_regions(pool, heap_remove_all_regions(&pool->heap));
    heap_drop_spare_spans(&pool->heap, 0);
    page_map_destroy(&pool->map);
    os_unmap_records(pool, sizeof *pool);
    ta_release(upstream);
}

size_t pool_held_bytes(struct pool *pool) {
    lock_acquire(&pool->heap.lock);
    size_t bytes = heap_held_bytes(&pool->heap);
    lock_release(&pool->heap.lock);
    return bytes;
}

const struct allocator_ops pool_ops = {
    .allocate = pool_allocate,
    .deallocate = pool_deallocate,
    .allocate_zeroed = pool_allocate_zeroed,
    .resize = pool_resize,
    .allocated_size = pool_allocated_size,
    .owns = pool_owns,
    .stats = pool_stats,
    .trim = pool_trim,
    .destroy = pool_destroy,
};
