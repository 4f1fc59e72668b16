/* Thread caches: a stack of free blocks for each size class, used with no atomic instruction.
 *
 * Another thread can still empty a cache at any time, which trim, decay and fork need. The owner
 * sets `busy` and then reads `claimed`; a claimer sets `claimed` and then reads `busy`. That is
 * Dekker's exclusion, and needs a fence on both sides. The claimer pays for both, by having the
 * kernel fence every thread. Where the kernel will not, `claimed` stays set, which sends the owner
 * through the cache's lock each time. */
#ifndef ALLOC_POOL_CACHE_H
#define ALLOC_POOL_CACHE_H

#include "alloc/os/os.h"
#include "alloc/pool/heap.h"

struct stack {
    void **blocks;
    uint32_t count;
    uint32_t capacity;
};

struct cache {
    atomic_bool busy;
    atomic_bool claimed;
    struct lock lock; /* held by a claimer, or by the owner off its fast path */
    unsigned next_victim;
    size_t budget; /* for `capacity_bytes`; set it before a refill or a spill */
    size_t capacity_bytes;
    size_t denials;
    struct stack stacks[CLASS_COUNT];
    uint32_t room[CLASS_COUNT]; /* how many blocks each stack has memory for */
};

enum { CACHE_SLOT_BITS = 10, CACHE_SLOTS = 1 << CACHE_SLOT_BITS };

struct cache_slot {
    atomic_uintptr_t thread;
    struct cache *cache; /* read by that thread, or under the table's lock */
};

/* A pool's caches, hashed by thread. A thread that finds no slot goes without. */
struct cache_table {
    struct cache_slot slots[CACHE_SLOTS];
    struct lock lock;
    bool can_fence;
    size_t full_budgets; /* how many threads can each have one */
    atomic_size_t count;
    uint16_t taken[CACHE_SLOTS]; /* the first `count` name the slots in use */
    /* A cache with no owner, where batches pass from threads that free to threads that allocate
     * without being merged into the heap and carved out of it again. */
    _Alignas(CACHE_LINE) struct cache depot;
};

static inline size_t cache_home_slot(uintptr_t thread) {
    return hash_address(thread) >> (64 - CACHE_SLOT_BITS);
}

/* This thread's cache, unless it has none or another thread took its home slot. */
static inline struct cache *cache_at_home(struct cache_table *table) {
    uintptr_t thread = os_thread_id();
    struct cache_slot *slot = &table->slots[cache_home_slot(thread)];
    if (UNLIKELY(atomic_load_explicit(&slot->thread, memory_order_relaxed) != thread)) {
        return NULL;
    }
    if (!slot->cache) {
        __builtin_unreachable();
    }
    return slot->cache;
}

/* NULL while there is one thread, whose overflow is better merged into the heap. */
static inline struct cache *cache_depot(struct cache_table *table) {
    return atomic_load_explicit(&table->count, memory_order_relaxed) > 1 ? &table->depot : NULL;
}

static inline bool cache_enter(struct cache *cache) {
    atomic_store_explicit(&cache->busy, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    return !atomic_load_explicit(&cache->claimed, memory_order_acquire);
}

static inline void cache_leave(struct cache *cache) {
    atomic_store_explicit(&cache->busy, false, memory_order_release);
}

/* The owner's fast paths. When they return false, use cache_refill and cache_spill. */
static inline bool cache_pop(struct cache *cache, size_t size_class, void **block) {
    struct stack *stack = &cache->stacks[size_class];
    if (UNLIKELY(!cache_enter(cache) || stack->count == 0)) {
        cache_leave(cache);
        return false;
    }
    *block = stack->blocks[--stack->count];
    cache_leave(cache);
    return true;
}

static inline bool cache_push(struct cache *cache, size_t size_class, void *block) {
    struct stack *stack = &cache->stacks[size_class];
    if (UNLIKELY(!cache_enter(cache) || stack->count == stack->capacity)) {
        cache_leave(cache);
        return false;
    }
    stack->blocks[stack->count++] = block;
    cache_leave(cache);
    return true;
}

/* ---- cache.c: one cache. These need its lock, or a claim, and take the others. ---- */

/* A block from the cache or, in a batch, from the depot or warm memory. NULL if the heap must
 * grow. `depot` may be NULL. */
void *cache_refill(struct cache *cache, struct cache *depot, struct heap *heap,
                   unsigned size_class);
/* Keeps the block, making room by growing the stack or by passing a batch of it on. */
void cache_spill(struct cache *cache, struct cache *depot, struct heap *heap, unsigned size_class,
                 void *block);
/* Gives every block to the heap. */
void cache_flush(struct cache *cache, struct heap *heap);
/* The same, and frees the stacks' own memory too. */
void cache_empty(struct cache *cache, struct heap *heap);
size_t cache_bytes(const struct cache *cache);

/* ---- cache_table.c: all of a pool's. These take their own locks. ---- */

void cache_table_init(struct cache_table *table);
/* What one cache may hold, given how many there are now. */
size_t caches_budget(const struct cache_table *table);
/* This thread's cache, or NULL. */
struct cache *cache_find(struct cache_table *table);
/* Makes one for a thread that has none. NULL if there is no slot or no memory. */
struct cache *cache_create(struct cache_table *table);
/* Empties and destroys this thread's cache, if it has one. */
void cache_retire(struct cache_table *table, struct heap *heap);
/* Gives the heap the blocks in this thread's cache and the depot. */
void caches_flush_nearby(struct cache_table *table, struct heap *heap);
/* Empties every thread's, and the depot. */
void caches_reclaim(struct cache_table *table, struct heap *heap);

/* Stops every thread from using its cache until caches_unclaim. Returns false if the kernel has
 * stopped fencing for us, in which case other threads' caches must be left alone. */
bool caches_claim(struct cache_table *table);
void caches_unclaim(struct cache_table *table);
/* Needs a claim that returned true. */
size_t caches_bytes(const struct cache_table *table);
/* In a forked child, under the parent's claim: drops the caches of the threads that are gone. Their
 * blocks are lost unless that claim `succeeded`. */
void caches_drop_others(struct cache_table *table, struct heap *heap, bool succeeded);
/* For a pool that no thread uses any more. */
void caches_destroy(struct cache_table *table, struct heap *heap);

#endif
