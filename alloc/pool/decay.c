/* A pool is watched from when its heap is used until it has been quiet for a tick and has nothing
 * more to give back. So an idle process has no thread of ours, and no wake-ups. */
#include "alloc/os/cgroup.h"
#include "alloc/pool/pool.h"
#include "alloc/pool/release.h"

#include <math.h>
#include <string.h>

/* How often chunks on trial are looked at when nothing decays. */
static const double TICK_WITHOUT_DECAY = 1.0;
/* Emptying the caches stops every thread, so under pressure it is done this seldom. */
static const double RECLAIM_INTERVAL = 1.0;

/* A thread's stack, and the arena that glibc makes for it, take 72 MiB of address space. Where
 * there is less than this in all, little stays idle anyway. */
#define ADDRESS_SPACE_FOR_A_THREAD (4 * GIB)

/* One chunk on trial is the sample of density.h, which can wait. */
static bool wants_watching(const struct pool *pool) {
    return heap_held_bytes(&pool->heap) >= WORTH_WATCHING &&
           pool->heap.regions.address_budget >= ADDRESS_SPACE_FOR_A_THREAD &&
           (isfinite(pool->options.decay_seconds) || pool->heap.regions.chunks_on_trial > 1 ||
            cgroup_is_limited());
}

static double tick_seconds(const struct pool *pool) {
    double decay = pool->options.decay_seconds;
    return isfinite(decay) ? decay / TICKS_PER_DECAY : TICK_WITHOUT_DECAY;
}

/* Demand that falls by less is noise, and following it would only cause faults. */
static size_t tolerance(size_t demand) { return max_size(demand / 128, 4 * MIB); }

void pool_update_tending(struct pool *pool) {
    atomic_store_explicit(&pool->needs_tending,
                          pool->options.max_idle_bytes != SIZE_MAX ||
                              pool->heap.regions.address_budget != SIZE_MAX ||
                              (!atomic_load(&pool->watched) && wants_watching(pool)),
                          memory_order_relaxed);
}

static void set_watched(struct pool *pool, bool watched) {
    atomic_store(&pool->watched, watched);
    pool_update_tending(pool);
}

/* Ticks that passed unwatched saw no change in demand. */
static void catch_up(struct pool *pool, double now) {
    double missed = (now - pool->last_tick) / tick_seconds(pool);
    for (size_t i = 1; i <= FORECAST_HORIZON && (double)i <= missed; i++) {
        forecast_tick(&pool->forecast, pool->used_at_last_tick);
    }
    pool->last_tick = now;
}

void pool_tend(struct pool *pool) {
    struct heap *heap = &pool->heap;
    lock_acquire(&heap->lock);
    heap_release(heap, excess_over(heap->idle_bytes, pool->options.max_idle_bytes),
                 WORTHWHILE_HOLE);
    heap_spare_address_space(heap);
    bool wake =
        !atomic_load(&pool->watched) && wants_watching(pool) && os_now() >= pool->wake_not_before;
    if (wake) {
        pool->woken_at = os_now();
        set_watched(pool, true);
    }
    lock_release(&heap->lock);
    if (wake && !registry_wake_decay()) {
        lock_acquire(&heap->lock);
        pool->wake_not_before = os_now() + tick_seconds(pool);
        set_watched(pool, false);
        lock_release(&heap->lock);
    }
}

void pool_forget_demand(struct pool *pool) {
    struct heap *heap = &pool->heap;
    heap->recent_peak = heap->older_peak = pool->used_at_last_tick = heap->used_bytes;
    memset(&pool->forecast, 0, sizeof pool->forecast);
}

void pool_make_way(struct pool *pool, size_t growth) {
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

/* Without us, freed tensors would have made room for what the program does next. The peak shows
 * only growth beyond what has been given back, so a multiple of its rise goes back. A loop cannot
 * make this happen for long, since its peak stops rising. */
double pool_follow_process(struct pool *pool) {
    enum { MULTIPLE = 16 };
    static const double INTERVAL = 0.02;
    struct heap *heap = &pool->heap;
    size_t peak = os_peak_resident_bytes();
    lock_acquire(&heap->lock);
    size_t held = heap_held_bytes(heap);
    size_t demand = heap_demand(heap);
    bool follows = isfinite(pool->options.decay_seconds) && held >= 2 * SMALL_HEAP;
    bool has_spare = follows && heap->idle_bytes >= max_size(demand / 8, SMALL_HEAP);
    size_t rise = has_spare && pool->process_peak > 0 ? excess_over(peak, pool->process_peak) : 0;
    bool acts = rise >= tolerance(demand);
    if (acts || !has_spare || pool->process_peak == 0) {
        pool->process_peak = has_spare ? peak : 0;
    }
    lock_release(&heap->lock);
    if (acts) {
        pool_shrink(pool, excess_over(held, MULTIPLE * rise), WORTHWHILE_HOLE);
    }
    return follows ? INTERVAL : INFINITY;
}

/* Returns whether any chunk's trial ended. */
static bool collapse_dense_chunks(struct pool *pool) {
    bool any = false;
    char *cursor = NULL;
    do {
        lock_acquire(&pool->heap.lock);
        char *dense = pages_end_trial(&pool->heap.regions, &cursor);
        lock_release(&pool->heap.lock);
        /* It copies the chunk, which is too slow for under the lock; and it is harmless even if
         * the region has gone meanwhile. */
        if (dense) {
            os_collapse(dense, pool->heap.regions.chunk_size);
            any = true;
        }
    } while (cursor);
    return any;
}

double pool_decay(struct pool *pool, double now) {
    struct heap *heap = &pool->heap;
    lock_acquire(&heap->lock);
    double tick = tick_seconds(pool);
    if (pool->woken_at > pool->last_tick) {
        catch_up(pool, pool->woken_at);
    }
    double wait = pool->last_tick + tick - now;
    if (wait > 0) {
        lock_release(&heap->lock);
        return wait;
    }
    size_t demand = heap_demand(heap);
    size_t keep = forecast_tick(&pool->forecast, heap->recent_peak);
    bool decays = isfinite(pool->options.decay_seconds);
    bool quiet = heap->recent_peak == heap->used_bytes &&
                 heap->used_bytes == pool->used_at_last_tick &&
                 (!decays || keep <= heap->used_bytes + tolerance(demand));
    /* A busy heap is left the slack that its fragmentation needs; a quiet one is not. */
    bool shrink = decays && keep + tolerance(demand) <
                                (quiet ? max_size(demand, heap_held_bytes(heap)) : demand);
    pool->waits = 0;
    heap->older_peak = shrink ? keep : demand;
    heap->recent_peak = pool->used_at_last_tick = heap->used_bytes;
    pool->last_tick = now;
    lock_release(&heap->lock);

    quiet &= !collapse_dense_chunks(pool);
    if (shrink || (quiet && decays)) {
        /* One cached block can pin a huge page, and a sleeping thread never uses its cache. */
        caches_reclaim(&pool->caches, heap);
    }
    if (shrink) {
        pool_shrink(pool, quiet ? 0 : keep, WORTHWHILE_HOLE);
    }

    lock_acquire(&heap->lock);
    if (quiet) {
        heap_unmap_cold(heap, 0);
    }
    /* Even with decay off, idle memory is released when the cgroup nears its limit. */
    bool may_press = !decays && cgroup_is_limited() && heap->idle_bytes >= WORTH_WATCHING;
    if (quiet && !may_press && heap->recent_peak < heap->used_bytes + tolerance(demand)) {
        set_watched(pool, false);
    }
    lock_release(&heap->lock);
    return tick;
}
