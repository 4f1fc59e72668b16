/* A set of pages of the address space. Lock-free, so it can be changed from inside jemalloc. */
#ifndef ALLOC_HOST_PAGE_SET_H
#define ALLOC_HOST_PAGE_SET_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A bit for each 4 KiB of 48-bit addresses, in leaves that cover 16 GiB. Zero is empty. */
struct page_set {
    _Atomic(_Atomic uint64_t *) leaves[1 << 14];
};

/* Ranges are page-aligned. Adding fails, changing nothing, if there is no memory for a leaf. */
bool page_set_add(struct page_set *set, const void *start, size_t size);
void page_set_remove(struct page_set *set, const void *start, size_t size);

/* Safe on any address. */
bool page_set_contains(struct page_set *set, const void *address);

#endif
