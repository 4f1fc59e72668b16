/* A span is a stretch of a region: a buffer, a slab or a hole. Its record lives outside that
 * memory, so the pool can discard or move idle pages, and a stray write cannot corrupt it. */
#ifndef ALLOC_POOL_SPAN_H
#define ALLOC_POOL_SPAN_H

#include "alloc/compiler.h"

#include <stdatomic.h>
#include <stdbool.h>

enum span_state {
    SPAN_WARM,     /* a hole whose pages are taken to be in memory */
    SPAN_COLD,     /* a hole with no pages: whole pages, which read as zeros */
    SPAN_UNMAPPED, /* a hole of whole pages that is not even mapped */
    SPAN_USED,     /* a buffer or a slab */
    SPAN_FENCE     /* never a hole: closes a region's ring, or covers addresses that we lost */
};

enum { HOLE_KINDS = SPAN_USED };

struct span {
    char *start;
    size_t size;
    /* A ring of the region's spans in address order. Adjacent holes differ in state. */
    struct span *before;
    struct span *after;
    union {
        struct {
            /* The one list that it is on: holes of a size, slabs of a class, or spare records. */
            struct span *next;
            struct span **link;  /* what points at it in that list */
            uint64_t free_slots; /* of a slab */
        };
        /* Of a buffer. Its user's thread reads and writes these without the heap's lock. */
        struct {
            size_t zeroed_bytes; /* at its end, known to be zeros when it was handed out */
            size_t slack;        /* at its end, kept for it to grow into */
            atomic_size_t tag;   /* see tags.h */
        };
    };
    uint16_t bin; /* of a hole */
    uint8_t state;
    uint8_t slot_count; /* of a slab */
    struct span_flags {
        bool has_tags;          /* a slab with an array of tags */
        bool has_grown;         /* a buffer that has been made larger before */
        bool resets_attributes; /* a buffer whose pages are restored to the defaults at its free */
    } flags;
};

_Static_assert(sizeof(struct span) == CACHE_LINE, "threads must not share a span's cache line");

static inline char *span_end(const struct span *span) { return span->start + span->size; }
static inline struct range span_range(const struct span *span) {
    return (struct range){span->start, span->size};
}
static inline bool span_is_hole(const struct span *span) { return span->state < HOLE_KINDS; }

static inline void span_list_push(struct span **head, struct span *span) {
    span->next = *head;
    span->link = head;
    if (span->next) {
        span->next->link = &span->next;
    }
    *head = span;
}

static inline void span_list_remove(struct span *span) {
    *span->link = span->next;
    if (span->next) {
        span->next->link = span->link;
    }
}

#endif
