#include "alloc/pool/maintenance.h"

#include "alloc/pool/decay_thread.h"
#include "alloc/pool/release.h"
#include "alloc/pool/watch.h"

void pool_maintain(struct pool *pool) {
    struct heap *heap = &pool->heap;
    lock_acquire(&heap->lock);
    heap_release(heap, excess_over(heap->idle_bytes, pool->options.max_idle_bytes),
                 WORTHWHILE_HOLE);
    heap_spare_address_space(heap);
    bool wake = !atomic_load(&pool->watched) && pool_wants_watching(pool) &&
                os_now() >= pool->wake_not_before;
    if (wake) {
        pool->woken_at = os_now();
        pool_set_watched(pool, true);
    }
    lock_release(&heap->lock);
    if (wake) {
        decay_thread_wake();
    }
}
