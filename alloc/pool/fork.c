/* Keeps every pool usable in both processes after a fork, whatever other threads were doing. */
#include "alloc/host/jemalloc_base.h"
#include "alloc/pool/decay_thread.h"
#include "alloc/pool/registry.h"
#include "alloc/pool/release.h"
#include "alloc/pool/shrink.h"
#include "alloc/pool/watch.h"

static void before_fork(void) {
    lock_acquire(&registry_lock);
    for (struct pool *pool = registry_first(); pool; pool = pool->next) {
        pool->claimed_for_fork = caches_claim(&pool->caches);
        lock_acquire(&pool->heap.lock);
    }
}

static void after_fork_in_parent(void) {
    for (struct pool *pool = registry_first(); pool; pool = pool->next) {
        lock_release(&pool->heap.lock);
        caches_unclaim(&pool->caches);
    }
    lock_release(&registry_lock);
}

static void after_fork_in_child(void) {
    decay_thread_forget();
    for (struct pool *pool = registry_first(); pool; pool = pool->next) {
        struct heap *heap = &pool->heap;
        pool->visitors = 0;
        lock_release(&heap->lock);
        caches_drop_others(&pool->caches, heap, pool->claimed_for_fork);
        caches_unclaim(&pool->caches);

        /* While the child shares an idle page, the parent must copy it to reuse it. */
        lock_acquire(&heap->lock);
        heap_release(heap, SIZE_MAX, heap->regions.chunk_size / 2);
        pool_forget_demand(pool);
        pool_set_watched(pool, false);
        lock_release(&heap->lock);
    }
    lock_release(&registry_lock);
}

AT_LOAD(FORK_ORDER_POOLS) static void register_fork_handlers(void) {
    jemalloc_register_fork_handlers();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
