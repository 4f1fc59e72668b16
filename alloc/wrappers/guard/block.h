/* A guarded buffer: its place in the upstream's block, the patterns that it is filled with, and
 * where it was allocated and freed. */
#ifndef ALLOC_WRAPPERS_GUARD_BLOCK_H
#define ALLOC_WRAPPERS_GUARD_BLOCK_H

#include <tensalloc/guard.h>

enum { RED_ZONE = 256, OP_NAME_SIZE = 128 };

enum block_state {
    BLOCK_LIVE,
    BLOCK_BEING_FREED, /* only the freeing thread may touch its bytes, and it holds no lock */
    BLOCK_FREED,
};

/* The upstream's block is laid out as [padding for the alignment] [red zone] [buffer] [red zone].
 * This record is allocated apart from it, so that a stray write cannot corrupt it. */
struct block {
    char *ptr;
    size_t size;
    size_t lead; /* from the start of the upstream's block to `ptr` */
    enum block_state state;
    size_t step;
    char allocated_in[OP_NAME_SIZE];
    char freed_in[OP_NAME_SIZE];
    struct block *next; /* in a queue */
};

/* A run of changed bytes, as offsets from the buffer. Some between the two may be intact. */
struct damage {
    ta_fault_kind kind;
    ptrdiff_t first, last;
};

/* The bytes that the block takes from the upstream. */
static inline size_t block_span(const struct block *block) {
    return block->lead + block->size + RED_ZONE;
}

/* Fills the red zones with their pattern, and the buffer with NaNs or zeros. */
void block_fill_new(const struct block *block, bool zeroed);
void block_fill_freed(const struct block *block);

/* Looks at the red zones and, in a BLOCK_FREED, at the buffer. False if all is intact. */
bool block_find_damage(const struct block *block, struct damage *damage);
/* Restores the pattern, so that the same damage is not reported again. */
void block_repair(const struct block *block, struct damage damage);

#endif
