#include "gpu/free_list.h"

#define ITEM_OF(ring, member)                                                                      \
    ((struct free_list_item *)((char *)(ring) - offsetof(struct free_list_item, member)))

/* A list's head stands between its newest member and its oldest. */
static void ring_init(struct ring *head) { head->older = head->newer = head; }

static void ring_add_newest(struct ring *head, struct ring *member) {
    *member = (struct ring){.older = head->older, .newer = head};
    head->older->newer = member;
    head->older = member;
}

static void ring_remove(struct ring *member) {
    assert(member->older->newer == member && member->newer->older == member);
    member->older->newer = member->newer;
    member->newer->older = member->older;
}

/* One key's sizes get consecutive buckets, so they never collide with each other. */
static struct ring *bucket_of(struct free_list *list, size_t size, unsigned long long key) {
    assert(size == free_list_size_for(size));
    unsigned shift = highest_bit(size) - FREE_LIST_STEP_BITS;
    size_t size_index = ((size_t)shift << FREE_LIST_STEP_BITS) + (size >> shift);
    size_t first = hash_address(key) >> (64 - FREE_LIST_BUCKET_BITS);
    return &list->buckets[(first + size_index) % (1 << FREE_LIST_BUCKET_BITS)];
}

void free_list_init(struct free_list *list) {
    list->bytes = 0;
    ring_init(&list->all);
    for (size_t i = 0; i < 1 << FREE_LIST_BUCKET_BITS; i++) {
        ring_init(&list->buckets[i]);
    }
}

void free_list_put(struct free_list *list, struct free_list_item *item) {
    ring_add_newest(bucket_of(list, item->size, item->key), &item->in_bucket);
    ring_add_newest(&list->all, &item->in_all);
    list->bytes += item->size;
}

static struct free_list_item *take(struct free_list *list, struct free_list_item *item) {
    assert(list->bytes >= item->size);
    ring_remove(&item->in_bucket);
    ring_remove(&item->in_all);
    list->bytes -= item->size;
    return item;
}

struct free_list_item *free_list_take_newest(struct free_list *list, size_t size,
                                             unsigned long long key, size_t alignment) {
    assert(alignment > 0 && (alignment & (alignment - 1)) == 0);
    struct ring *head = bucket_of(list, size, key);
    for (struct ring *member = head->older; member != head; member = member->older) {
        struct free_list_item *item = ITEM_OF(member, in_bucket);
        if (item->size == size && item->key == key && !((uintptr_t)item->start & (alignment - 1))) {
            return take(list, item);
        }
    }
    return NULL;
}

struct free_list_item *free_list_take_oldest(struct free_list *list, size_t size,
                                             unsigned long long key) {
    struct ring *head = bucket_of(list, size, key);
    for (struct ring *member = head->newer; member != head; member = member->newer) {
        struct free_list_item *item = ITEM_OF(member, in_bucket);
        if (item->size == size && item->key == key) {
            return take(list, item);
        }
    }
    return NULL;
}

struct free_list_item *free_list_take_excess(struct free_list *list, size_t bound) {
    assert((list->bytes == 0) == (list->all.newer == &list->all));
    return list->bytes > bound ? take(list, ITEM_OF(list->all.newer, in_all)) : NULL;
}
