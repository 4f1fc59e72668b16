#include "alloc/host/page_set.h"

#include "alloc/compiler.h"
#include "alloc/os/os.h"

enum { PAGE_SHIFT = 12, LEAF_SHIFT = 22, ADDRESS_BITS = 48 };
#define LEAF_PAGES ((size_t)1 << LEAF_SHIFT)
#define LEAF_BYTES (LEAF_PAGES / 8)

static bool make_leaf(struct page_set *set, size_t index) {
    _Atomic uint64_t *present = atomic_load(&set->leaves[index]);
    if (present) {
        return true;
    }
    _Atomic uint64_t *leaf = os_map(LEAF_BYTES, 1);
    if (leaf && !atomic_compare_exchange_strong(&set->leaves[index], &present, leaf)) {
        os_unmap((void *)leaf, LEAF_BYTES);
    }
    return leaf != NULL;
}

static void mark(struct page_set *set, const void *start, size_t size, bool member) {
    size_t page = (uintptr_t)start >> PAGE_SHIFT;
    size_t end = page + (size >> PAGE_SHIFT);
    while (page < end) {
        size_t count = min_size(end - page, 64 - page % 64);
        uint64_t bits = (UINT64_MAX >> (64 - count)) << (page % 64);
        _Atomic uint64_t *word =
            atomic_load(&set->leaves[page >> LEAF_SHIFT]) + page % LEAF_PAGES / 64;
        if (member) {
            atomic_fetch_or(word, bits);
        } else {
            atomic_fetch_and(word, ~bits);
        }
        page += count;
    }
}

bool page_set_add(struct page_set *set, const void *start, size_t size) {
    uintptr_t last = (uintptr_t)start + size - 1;
    if (last >> ADDRESS_BITS) {
        return false;
    }
    for (size_t index = (uintptr_t)start >> (PAGE_SHIFT + LEAF_SHIFT);
         index <= last >> (PAGE_SHIFT + LEAF_SHIFT); index++) {
        if (!make_leaf(set, index)) {
            return false;
        }
    }
    mark(set, start, size, true);
    return true;
}

void page_set_remove(struct page_set *set, const void *start, size_t size) {
    mark(set, start, size, false);
}

bool page_set_contains(struct page_set *set, const void *address) {
    if ((uintptr_t)address >> ADDRESS_BITS) {
        return false;
    }
    size_t page = (uintptr_t)address >> PAGE_SHIFT;
    _Atomic uint64_t *leaf = atomic_load(&set->leaves[page >> LEAF_SHIFT]);
    return leaf && (atomic_load(&leaf[page % LEAF_PAGES / 64]) >> (page % 64) & 1);
}
