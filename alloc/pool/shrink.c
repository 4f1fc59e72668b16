#include "alloc/pool/shrink.h"

#include "alloc/host/jemalloc_base.h"
#include "alloc/os/cgroup.h"
#include "alloc/pool/release.h"
#include "alloc/pool/watch.h"

#include <string.h>

/* Released under one hold of the lock: a millisecond or so of the kernel's time. */
#define RELEASE_SLICE (64 * MIB)
/* Emptying the caches stops every thread, so under pressure it is done this seldom. */
static const double RECLAIM_INTERVAL = 1.0;

void pool_return_regions(struct pool *pool, struct region *regions) {
    while (regions) {
        struct region *next = regions->next;
        if (regions->on_demand) {
            addresses_free(regions->start);
        } else {
            checker_allow(pool->marks.checker, regions->start, regions->size);
            ta_free(pool->base.upstream, regions->start);
        }
        record_free(regions);
        regions = next;
    }
}

void pool_shrink(struct pool *pool, size_t keep, size_t smallest) {
    struct heap *heap = &pool->heap;
    lock_acquire(&heap->lock);
    /* Fixed at the start, so that threads that go on freeing cannot keep us here. */
    size_t left = excess_over(heap_held_bytes(heap), keep);
    while (left > 0) {
        size_t released = heap_release(heap, min_size(left, RELEASE_SLICE), smallest);
        left = released > 0 ? excess_over(left, released) : 0;
        if (left > 0 && released >= RELEASE_SLICE) {
            lock_yield(&heap->lock);
        }
    }
    regions_update_budget(&heap->regions);
    heap_unmap_cold(heap, 0);
    struct region *regions = heap_remove_free_regions(heap, keep);
    heap_drop_spare_spans(heap, 64);
    pool_update_caching(pool);
    pool_update_maintenance(pool);
    lock_release(&heap->lock);
    pool_return_regions(pool, regions);
    jemalloc_purge();
}

void pool_forget_demand(struct pool *pool) {
    struct heap *heap = &pool->heap;
    heap->recent_peak = heap->older_peak = pool->used_at_last_tick = heap->used_bytes;
    memset(&pool->forecast, 0, sizeof pool->forecast);
}

void pool_relieve_cgroup(struct pool *pool, size_t growth) {
    size_t excess = cgroup_excess(growth);
    if (excess == 0) {
        return;
    }
    struct heap *heap = &pool->heap;
    double now = os_now();
    lock_acquire(&heap->lock);
    size_t keep = excess_over(heap_held_bytes(heap), excess);
    bool has_holes = heap->idle_bytes >= WORTHWHILE_HOLE;
    bool reclaim = excess > heap->idle_bytes && now >= pool->reclaim_not_before;
    if (reclaim) {
        pool->reclaim_not_before = now + RECLAIM_INTERVAL;
    }
    lock_release(&heap->lock);
    if (reclaim) {
        caches_reclaim(&pool->caches, heap);
    }
    if (reclaim || has_holes) {
        pool_shrink(pool, keep, reclaim ? 0 : WORTHWHILE_HOLE);
    }
}
