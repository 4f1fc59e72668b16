#include "alloc/pool/registry.h"

struct lock registry_lock = {.rank = RANK_POOL_REGISTRY};
static struct pool *pools;

struct pool *registry_first(void) { return pools; }

void registry_add(struct pool *pool) {
    lock_acquire(&registry_lock);
    pool->next = pools;
    pools = pool;
    lock_release(&registry_lock);
}

void registry_remove(struct pool *pool) {
    lock_acquire(&registry_lock);
    while (pool->visitors > 0) {
        lock_yield(&registry_lock);
    }
    struct pool **link = &pools;
    while (*link != pool) {
        link = &(*link)->next;
    }
    *link = pool->next;
    lock_release(&registry_lock);
}

void registry_begin_visit(struct pool *pool) {
    pool->visitors++;
    lock_release(&registry_lock);
}

void registry_end_visit(struct pool *pool) {
    lock_acquire(&registry_lock);
    pool->visitors--;
}
