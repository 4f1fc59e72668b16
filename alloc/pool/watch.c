#include "alloc/pool/watch.h"

#include "alloc/os/cgroup.h"

#include <math.h>

/* How often unpromoted chunks are looked at when nothing decays. */
static const double TICK_WITHOUT_DECAY = 1.0;

/* A thread's stack, and the arena that glibc makes for it, take 72 MiB of address space. Where
 * there is less than this in all, little stays idle anyway. */
#define ADDRESS_SPACE_FOR_A_THREAD (4 * GIB)

/* A single unpromoted chunk is the sample that density.h keeps, and is no reason to start a thread.
 */
bool pool_wants_watching(const struct pool *pool) {
    return heap_held_bytes(&pool->heap) >= WORTH_WATCHING &&
           pool->heap.regions.address_budget >= ADDRESS_SPACE_FOR_A_THREAD &&
           (isfinite(pool->options.decay_seconds) || pool->heap.regions.unpromoted_chunks > 1 ||
            cgroup_is_limited());
}

double pool_tick_seconds(const struct pool *pool) {
    double decay = pool->options.decay_seconds;
    return isfinite(decay) ? decay / TICKS_PER_DECAY : TICK_WITHOUT_DECAY;
}

void pool_update_maintenance(struct pool *pool) {
    atomic_store_explicit(&pool->needs_maintenance,
                          pool->options.max_idle_bytes != SIZE_MAX ||
                              pool->heap.regions.address_budget != SIZE_MAX ||
                              (!atomic_load(&pool->watched) && pool_wants_watching(pool)),
                          memory_order_relaxed);
}

void pool_set_watched(struct pool *pool, bool watched) {
    atomic_store(&pool->watched, watched);
    pool_update_maintenance(pool);
}
