/* A guarded buffer: its place in the upstream's block, the patterns that it is painted with, and
 * what is known of it. */
#ifndef ALLOC_GUARD_BLOCK_H
#define ALLOC_GUARD_BLOCK_H

#include <tensalloc/guard.h>

enum { RED_ZONE = 256, OP_NAME_SIZE = 128 };

enum block_state {
    BLOCK_LIVE,
    BLOCK_BEING_FREED, /* by a thread that alone may touch its bytes */
    BLOCK_FREED,
};

/* [padding for the alignment] [red zone] [buffer] [red zone]. The record is kept elsewhere, out of
 * a stray write's reach. */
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

static inline size_t block_span(const struct block *block) {
    return block->lead + block->size + RED_ZONE;
}

/* Paints the red zones, and the buffer as new or with zeros. */
void block_paint_new(const struct block *block, bool zeroed);
void block_paint_freed(const struct block *block);

/* Looks at the red zones and, in a BLOCK_FREED, at the buffer. False if all is intact. */
bool block_find_damage(const struct block *block, struct damage *damage);
/* Paints over it, so that it is found once. */
void block_repair(const struct block *block, struct damage damage);

#endif
