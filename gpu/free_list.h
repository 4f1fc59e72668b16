/* Idle blocks, found by size and key, or oldest first. The caller does the locking. */
#ifndef GPU_SHELF_H
#define GPU_SHELF_H

#include "alloc/compiler.h"

/* Sixteen sizes to each doubling, so that rounding adds less than a sixteenth. */
enum { SHELF_STEP_BITS = 4, SHELF_GRANULE = 512, SHELF_BUCKET_BITS = 10 };

/* The size of the blocks that serve a request. */
static inline size_t shelf_size_for(size_t size) {
    return round_up(size,
                    max_size((size_t)1 << highest_bit(size) >> SHELF_STEP_BITS, SHELF_GRANULE));
}

/* A member of a circular list. */
struct ring {
    struct ring *older, *newer;
};

/* Part of the owner's record of a block. */
struct shelf_item {
    char *start;
    size_t size; /* from shelf_size_for */
    unsigned long long key;
    struct ring in_bucket, in_all;
};

/* Must not be moved. */
struct shelf {
    size_t bytes;
    struct ring all;
    struct ring buckets[1 << SHELF_BUCKET_BITS];
};

void shelf_init(struct shelf *shelf);
void shelf_put(struct shelf *shelf, struct shelf_item *item);

/* Each of these removes and returns an item, or gives NULL. */
struct shelf_item *shelf_take_newest(struct shelf *shelf, size_t size, unsigned long long key,
                                     size_t alignment);
struct shelf_item *shelf_take_oldest(struct shelf *shelf, size_t size, unsigned long long key);
/* The oldest of all, if the shelf holds more than `bound` bytes. */
struct shelf_item *shelf_take_excess(struct shelf *shelf, size_t bound);

#endif
