/* Slabs: spans cut into at most 64 slots of one small class. Under the heap's lock. */
#ifndef ALLOC_POOL_SLAB_H
#define ALLOC_POOL_SLAB_H

#include "alloc/pool/heap.h"

/* The size of a slab, which is aligned to MAP_PAGE. */
size_t slab_size(unsigned size_class);

static inline size_t slab_slot_count(unsigned size_class) {
    return slab_size(size_class) / class_size(size_class);
}

/* Turns a span of that size into a slab whose slots are all taken. */
void slab_make(struct heap *heap, struct span *span, unsigned size_class);
/* Frees all the slots of a slab that has just been made, and keeps it. */
void slab_open(struct heap *heap, struct span *slab, unsigned size_class);

/* Gives a slab its array of tags, all 0, unless it has one. False if there is no memory for it. */
bool slab_add_tags(struct heap *heap, struct span *slab);

/* Takes up to `count` slots from open slabs, and returns how many. */
size_t slab_take(struct heap *heap, unsigned size_class, void **slots, size_t count);

/* A slab goes back to the heap with its last slot. */
void slab_give(struct heap *heap, unsigned size_class, void *const *slots, size_t count);

#endif
