/* Idle blocks, found by size and key, or oldest first. The caller does the locking. */
#ifndef GPU_FREE_LIST_H
#define GPU_FREE_LIST_H

#include "alloc/compiler.h"

/* Sixteen sizes to each doubling, so that rounding adds less than a sixteenth. */
enum { FREE_LIST_STEP_BITS = 4, FREE_LIST_GRANULE = 512, FREE_LIST_BUCKET_BITS = 10 };

/* The size of the blocks that serve a request. */
static inline size_t free_list_size_for(size_t size) {
    return round_up(
        size, max_size((size_t)1 << highest_bit(size) >> FREE_LIST_STEP_BITS, FREE_LIST_GRANULE));
}

/* A member of a circular list. */
struct ring {
    struct ring *older, *newer;
};

/* Part of the owner's record of a block. */
struct free_list_item {
    char *start;
    size_t size; /* from free_list_size_for */
    unsigned long long key;
    struct ring in_bucket, in_all;
};

/* Must not be moved. */
struct free_list {
    size_t bytes;
    struct ring all;
    struct ring buckets[1 << FREE_LIST_BUCKET_BITS];
};

void free_list_init(struct free_list *list);
void free_list_put(struct free_list *list, struct free_list_item *item);

/* Each of these removes and returns an item, or gives NULL. */
struct free_list_item *free_list_take_newest(struct free_list *list, size_t size,
                                             unsigned long long key, size_t alignment);
struct free_list_item *free_list_take_oldest(struct free_list *list, size_t size,
                                             unsigned long long key);
/* The oldest of all, if the shelf holds more than `bound` bytes. */
struct free_list_item *free_list_take_excess(struct free_list *list, size_t bound);

#endif
