#include "alloc/pool/decay.h"

#include "alloc/os/cgroup.h"
#include "alloc/pool/release.h"
#include "alloc/pool/shrink.h"
#include "alloc/pool/watch.h"

#include <math.h>

/* Demand that falls by less is noise, and following it would only cause faults. */
static size_t tolerance(size_t demand) { return max_size(demand / 128, 4 * MIB); }

/* Feeds the forecast the ticks that passed while the pool was not watched. Demand did not change in
 * them, or the pool would have been watched. */
static void catch_up(struct pool *pool, double now) {
    double missed = (now - pool->last_tick) / pool_tick_seconds(pool);
    for (size_t i = 1; i <= FORECAST_HORIZON && (double)i <= missed; i++) {
        forecast_tick(&pool->forecast, pool->used_at_last_tick);
    }
    pool->last_tick = now;
}

/* Under glibc, freed tensors would have made room for whatever the program does next. So idle
 * memory goes back when the process's peak RSS rises while the heap is not growing. The peak RSS
 * rises only once the program has used up all that was released before, so it understates the need.
 * A multiple of the rise is therefore released. A steady loop is not affected for long, since its
 * peak stops rising. */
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

/* Promotes the chunks that have filled up to huge pages, and returns whether there were any. */
static bool collapse_dense_chunks(struct pool *pool) {
    bool any = false;
    char *cursor = NULL;
    do {
        lock_acquire(&pool->heap.lock);
        char *dense = pages_promote_next(&pool->heap.regions, &cursor);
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
    double tick = pool_tick_seconds(pool);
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
    /* A busy heap may hold more than its demand, since fragmentation needs some slack. A quiet one
     * gives that back too. */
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
        pool_set_watched(pool, false);
    }
    lock_release(&heap->lock);
    return tick;
}
