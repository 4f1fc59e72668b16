/* A stack starts with no capacity and doubles it whenever it runs empty or over, within a budget
 * for the whole cache. Bounding capacity, not contents, keeps counting off the fast path. */
#include "alloc/pool/cache.h"

#include "alloc/host/jemalloc_base.h"
#include "alloc/pool/blocks.h"
#include "alloc/pool/slab.h"

#include <assert.h>
#include <string.h>

#define BATCH_BYTES (256 * KIB)
enum {
    MAX_CAPACITY = 4096,
    MAX_BATCH = 64,
    /* Taking capacity from another class is costly, and futile when sizes are random. */
    DENIALS_PER_THEFT = 16,
};

/* A cache takes whole slabs. Threads that shared one would write to the same line of its tags. */
static size_t blocks_in_a_span(unsigned size_class) {
    return is_slab_class(size_class) ? slab_slot_count(size_class) : 1;
}

/* Gives the heap the `count` blocks that have waited longest. */
static void flush_oldest(struct stack *stack, struct heap *heap, unsigned size_class,
                         uint32_t count) {
    if (count == 0) {
        return;
    }
    lock_acquire(&heap->lock);
    blocks_give(heap, size_class, stack->blocks, count);
    lock_release(&heap->lock);
    stack->count -= count;
    memmove(stack->blocks, stack->blocks + count, stack->count * sizeof(void *));
}

static void set_capacity(struct cache *cache, unsigned size_class, uint32_t capacity) {
    struct stack *stack = &cache->stacks[size_class];
    assert(capacity <= cache->room[size_class]);
    cache->capacity_bytes += ((size_t)capacity - stack->capacity) * class_size(size_class);
    stack->capacity = capacity;
}

/* Halves the next stack in turn, so that classes that have gone out of use fade away. */
static void steal_capacity(struct cache *cache, struct heap *heap, unsigned thief) {
    for (unsigned tried = 0; tried < LAST_CLASS; tried++) {
        unsigned victim = cache->next_victim = cache->next_victim % LAST_CLASS + 1;
        struct stack *stack = &cache->stacks[victim];
        if (victim != thief && stack->capacity > 0) {
            set_capacity(cache, victim, stack->capacity / 2);
            flush_oldest(stack, heap, victim, (uint32_t)excess_over(stack->count, stack->capacity));
            return;
        }
    }
}

static void try_growing(struct cache *cache, struct heap *heap, unsigned size_class) {
    struct stack *stack = &cache->stacks[size_class];
    size_t size = class_size(size_class);
    size_t more = stack->capacity > 0 ? stack->capacity : blocks_in_a_span(size_class);
    more = min_size(more, MAX_CAPACITY - stack->capacity);
    if (cache->capacity_bytes + more * size > cache->budget) {
        if (++cache->denials % DENIALS_PER_THEFT != 0) {
            return;
        }
        steal_capacity(cache, heap, size_class);
        while (more * size > excess_over(cache->budget, cache->capacity_bytes)) {
            more /= 2;
        }
    }
    size_t capacity = stack->capacity + more;
    if (capacity > cache->room[size_class]) {
        size_t room = round_up(capacity, CACHE_LINE / sizeof(void *));
        void **blocks = record_alloc(room * sizeof(void *));
        if (!blocks) {
            return;
        }
        if (stack->count > 0) {
            memcpy(blocks, stack->blocks, stack->count * sizeof(void *));
        }
        record_free(stack->blocks);
        stack->blocks = blocks;
        cache->room[size_class] = (uint32_t)room;
    }
    set_capacity(cache, size_class, (uint32_t)capacity);
}

/* How many blocks go to or from the heap under one lock. */
static uint32_t batch_of(const struct stack *stack, unsigned size_class) {
    size_t batch = min_size(stack->capacity / 2 + 1, MAX_BATCH / 2);
    while (batch > 1 && batch * class_size(size_class) > BATCH_BYTES) {
        batch /= 2;
    }
    return (uint32_t)batch;
}

/* Moves up to `count` blocks off the top of a stack, and returns how many. */
static size_t pop_batch(struct stack *stack, void **batch, size_t count) {
    count = min_size(count, stack->count);
    for (size_t i = 0; i < count; i++) {
        batch[i] = stack->blocks[--stack->count];
    }
    return count;
}

/* Moves blocks from the end of `batch` onto a stack while it has room. Returns how many remain. */
static size_t push_batch(struct stack *stack, void *const *batch, size_t count) {
    while (count > 0 && stack->count < stack->capacity) {
        stack->blocks[stack->count++] = batch[--count];
    }
    return count;
}

void *cache_refill(struct cache *cache, struct cache *depot, struct heap *heap,
                   unsigned size_class) {
    assert(lock_is_held(&cache->lock) && is_cached_class(size_class));
    struct stack *stack = &cache->stacks[size_class];
    if (stack->count > 0) {
        return stack->blocks[--stack->count];
    }
    try_growing(cache, heap, size_class);
    void *batch[MAX_BATCH];
    size_t wanted = batch_of(stack, size_class);
    size_t count = 0;
    if (depot) {
        lock_acquire(&depot->lock);
        count = pop_batch(&depot->stacks[size_class], batch, wanted);
        lock_release(&depot->lock);
    }
    if (count == 0) {
        size_t whole = blocks_in_a_span(size_class);
        wanted = min_size(max_size(wanted / whole, 1) * whole, stack->capacity + 1);
        lock_acquire(&heap->lock);
        count = blocks_take(heap, size_class, batch, wanted);
        lock_release(&heap->lock);
    }
    if (count == 0) {
        return NULL;
    }
    push_batch(stack, batch + 1, count - 1);
    return batch[0];
}

void cache_spill(struct cache *cache, struct cache *depot, struct heap *heap, unsigned size_class,
                 void *block) {
    assert(lock_is_held(&cache->lock) && is_cached_class(size_class));
    struct stack *stack = &cache->stacks[size_class];
    if (stack->count == stack->capacity) {
        try_growing(cache, heap, size_class);
    }
    if (push_batch(stack, &block, 1) == 0) {
        return;
    }
    /* From the top: a deep stack would be costly to shift. */
    void *batch[MAX_BATCH];
    batch[0] = block;
    size_t count = 1 + pop_batch(stack, batch + 1, batch_of(stack, size_class) - 1);
    if (depot) {
        struct stack *shared = &depot->stacks[size_class];
        lock_acquire(&depot->lock);
        if (shared->count + count > shared->capacity) {
            try_growing(depot, heap, size_class);
        }
        count = push_batch(shared, batch, count);
        lock_release(&depot->lock);
    }
    if (count > 0) {
        lock_acquire(&heap->lock);
        blocks_give(heap, size_class, batch, count);
        lock_release(&heap->lock);
    }
}

void cache_flush(struct cache *cache, struct heap *heap) {
    for (unsigned size_class = 1; size_class <= LAST_CLASS; size_class++) {
        struct stack *stack = &cache->stacks[size_class];
        flush_oldest(stack, heap, size_class, stack->count);
    }
}

void cache_empty(struct cache *cache, struct heap *heap) {
    cache_flush(cache, heap);
    for (unsigned size_class = 1; size_class <= LAST_CLASS; size_class++) {
        struct stack *stack = &cache->stacks[size_class];
        record_free(stack->blocks);
        *stack = (struct stack){0};
        cache->room[size_class] = 0;
    }
    cache->capacity_bytes = 0;
}

size_t cache_bytes(const struct cache *cache) {
    size_t bytes = 0;
    for (unsigned size_class = 1; size_class <= LAST_CLASS; size_class++) {
        bytes += cache->stacks[size_class].count * class_size(size_class);
    }
    return bytes;
}
