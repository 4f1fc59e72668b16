#include "gpu/free_list.h"

#define ITEM_OF(ring, member)                                                                      \
    ((struct shelf_item *)((char *)(ring) - offsetof(struct shelf_item, member)))

/* A list's head stands between its newest member and its oldest. */
static void ring_init(struct ring *head) { head->older = head->newer = head; }

static void ring_add_newest(struct ring *head, struct ring *member) {
    *member = (struct ring){.older = head->older, .newer = head};
    head->older->newer = member;
    head->older = member;
}

static void ring_remove(struct ring *member) {
    member->older->newer = member->newer;
    member->newer->older = member->older;
}

/* One key's sizes get consecutive buckets, so they never collide with each other. */
static struct ring *bucket_of(struct shelf *shelf, size_t size, unsigned long long key) {
    unsigned shift = highest_bit(size) - SHELF_STEP_BITS;
    size_t size_index = ((size_t)shift << SHELF_STEP_BITS) + (size >> shift);
    size_t first = hash_address(key) >> (64 - SHELF_BUCKET_BITS);
    return &shelf->buckets[(first + size_index) % (1 << SHELF_BUCKET_BITS)];
}

void shelf_init(struct shelf *shelf) {
    shelf->bytes = 0;
    ring_init(&shelf->all);
    for (size_t i = 0; i < 1 << SHELF_BUCKET_BITS; i++) {
        ring_init(&shelf->buckets[i]);
    }
}

void shelf_put(struct shelf *shelf, struct shelf_item *item) {
    ring_add_newest(bucket_of(shelf, item->size, item->key), &item->in_bucket);
    ring_add_newest(&shelf->all, &item->in_all);
    shelf->bytes += item->size;
}

static struct shelf_item *take(struct shelf *shelf, struct shelf_item *item) {
    ring_remove(&item->in_bucket);
    ring_remove(&item->in_all);
    shelf->bytes -= item->size;
    return item;
}

struct shelf_item *shelf_take_newest(struct shelf *shelf, size_t size, unsigned long long key,
                                     size_t alignment) {
    struct ring *head = bucket_of(shelf, size, key);
    for (struct ring *member = head->older; member != head; member = member->older) {
        struct shelf_item *item = ITEM_OF(member, in_bucket);
        if (item->size == size && item->key == key && !((uintptr_t)item->start & (alignment - 1))) {
            return take(shelf, item);
        }
    }
    return NULL;
}

struct shelf_item *shelf_take_oldest(struct shelf *shelf, size_t size, unsigned long long key) {
    struct ring *head = bucket_of(shelf, size, key);
    for (struct ring *member = head->newer; member != head; member = member->newer) {
        struct shelf_item *item = ITEM_OF(member, in_bucket);
        if (item->size == size && item->key == key) {
            return take(shelf, item);
        }
    }
    return NULL;
}

struct shelf_item *shelf_take_excess(struct shelf *shelf, size_t bound) {
    return shelf->bytes > bound ? take(shelf, ITEM_OF(shelf->all.newer, in_all)) : NULL;
}
