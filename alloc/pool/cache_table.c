#include "alloc/host/jemalloc_base.h"
#include "alloc/pool/cache.h"

enum { PROBES = 8, FEWEST_FULL_BUDGETS = 16 };
#define FULL_BUDGET (8 * MIB)
#define SMALLEST_BUDGET (128 * KIB)

static struct cache_slot *taken_slot(struct cache_table *table, size_t i) {
    return &table->slots[table->taken[i]];
}

static bool is_own(const struct cache_slot *slot) {
    return atomic_load_explicit(&slot->thread, memory_order_relaxed) == os_thread_id();
}

/* The slot near this thread's home that holds `thread`; 0 finds a free one. */
static struct cache_slot *probe(struct cache_table *table, uintptr_t thread) {
    size_t home = cache_home_slot(os_thread_id());
    for (size_t i = 0; i < PROBES; i++) {
        struct cache_slot *slot = &table->slots[(home + i) % CACHE_SLOTS];
        if (atomic_load_explicit(&slot->thread, memory_order_relaxed) == thread) {
            return slot;
        }
    }
    return NULL;
}

void cache_table_init(struct cache_table *table) {
    table->can_fence = os_enable_fencing_all_threads();
    table->full_budgets = max_size(os_cpu_count(), FEWEST_FULL_BUDGETS);
    table->lock.rank = RANK_CACHE_TABLE;
    table->depot.lock.rank = RANK_DEPOT;
    table->depot.budget = FULL_BUDGET;
}

/* With many more threads than CPUs most caches lie unused at any time, so past that point the sum
 * of their budgets shrinks as their number grows. */
size_t caches_budget(const struct cache_table *table) {
    size_t full = table->full_budgets;
    size_t count = max_size(atomic_load_explicit(&table->count, memory_order_relaxed), full);
    return max_size(FULL_BUDGET * full / count * full / count, SMALLEST_BUDGET);
}

struct cache *cache_find(struct cache_table *table) {
    struct cache_slot *slot = probe(table, os_thread_id());
    return slot ? slot->cache : NULL;
}

struct cache *cache_create(struct cache_table *table) {
    if (!probe(table, 0)) {
        return NULL;
    }
    lock_acquire(&table->lock);
    struct cache_slot *slot = probe(table, 0);
    struct cache *cache = slot ? record_alloc(sizeof *cache) : NULL;
    if (cache) {
        cache->lock.rank = RANK_THREAD_CACHE;
        atomic_init(&cache->claimed, !table->can_fence);
        slot->cache = cache;
        atomic_store_explicit(&slot->thread, os_thread_id(), memory_order_relaxed);
        table->taken[table->count++] = (uint16_t)(slot - table->slots);
    }
    lock_release(&table->lock);
    return cache;
}

static void remove_taken(struct cache_table *table, size_t i) {
    struct cache_slot *slot = taken_slot(table, i);
    record_free(slot->cache);
    atomic_store_explicit(&slot->thread, 0, memory_order_relaxed);
    table->taken[i] = table->taken[--table->count];
}

void cache_retire(struct cache_table *table, struct heap *heap) {
    lock_acquire(&table->lock);
    for (size_t i = table->count; i-- > 0;) {
        if (is_own(taken_slot(table, i))) {
            cache_empty(taken_slot(table, i)->cache, heap);
            remove_taken(table, i);
        }
    }
    lock_release(&table->lock);
}

void caches_drop_others(struct cache_table *table, struct heap *heap, bool succeeded) {
    for (size_t i = table->count; i-- > 0;) {
        if (!is_own(taken_slot(table, i))) {
            if (succeeded) {
                cache_empty(taken_slot(table, i)->cache, heap);
            }
            remove_taken(table, i);
        }
    }
}

void caches_destroy(struct cache_table *table, struct heap *heap) {
    while (table->count > 0) {
        cache_empty(taken_slot(table, 0)->cache, heap);
        remove_taken(table, 0);
    }
    cache_empty(&table->depot, heap);
}

bool caches_claim(struct cache_table *table) {
    lock_acquire(&table->lock);
    bool others = false;
    for (size_t i = 0; i < table->count; i++) {
        struct cache_slot *slot = taken_slot(table, i);
        lock_acquire(&slot->cache->lock);
        atomic_store(&slot->cache->claimed, true);
        others |= !is_own(slot);
    }
    lock_acquire(&table->depot.lock);
    if (!others || !table->can_fence) {
        return true;
    }
    if (!os_fence_all_threads()) {
        return false;
    }
    for (size_t i = 0; i < table->count; i++) {
        struct cache *cache = taken_slot(table, i)->cache;
        for (unsigned attempt = 0; atomic_load(&cache->busy); attempt++) {
            back_off(attempt);
        }
    }
    return true;
}

void caches_unclaim(struct cache_table *table) {
    lock_release(&table->depot.lock);
    for (size_t i = 0; i < table->count; i++) {
        struct cache *cache = taken_slot(table, i)->cache;
        atomic_store_explicit(&cache->claimed, !table->can_fence, memory_order_release);
        lock_release(&cache->lock);
    }
    lock_release(&table->lock);
}

void caches_reclaim(struct cache_table *table, struct heap *heap) {
    bool all = caches_claim(table);
    for (size_t i = 0; i < table->count; i++) {
        if (all || is_own(taken_slot(table, i))) {
            cache_empty(taken_slot(table, i)->cache, heap);
        }
    }
    cache_empty(&table->depot, heap);
    caches_unclaim(table);
}

void caches_flush_nearby(struct cache_table *table, struct heap *heap) {
    struct cache *nearby[] = {cache_find(table), &table->depot};
    for (size_t i = nearby[0] ? 0 : 1; i < 2; i++) {
        lock_acquire(&nearby[i]->lock);
        cache_flush(nearby[i], heap);
        lock_release(&nearby[i]->lock);
    }
}

size_t caches_bytes(const struct cache_table *table) {
    size_t bytes = cache_bytes(&table->depot);
    for (size_t i = 0; i < table->count; i++) {
        bytes += cache_bytes(table->slots[table->taken[i]].cache);
    }
    return bytes;
}
