/* A hash table of live buffers, keyed by address, with open addressing and linear probing. It has
 * no lock of its own. A key is never NULL, and some slot is always empty, so a search ends. */
#ifndef ALLOC_WRAPPERS_BUFFER_MAP_H
#define ALLOC_WRAPPERS_BUFFER_MAP_H

#include "alloc/os/lock.h"

#include <assert.h>

struct buffer {
    const void *ptr; /* NULL in an empty slot */
    size_t requested;
    union {
        size_t allocated; /* in a tracker */
        size_t number;    /* in the profiler */
        void *block;      /* in the guard and in a GPU allocator */
    };
};

enum { BUFFER_MAP_INLINE_BITS = 3 };

/* Most ops have only a few buffers, so the first slots are inside the struct and need no malloc.
 * `slots` then points into the struct, which therefore must not be moved or copied. */
struct buffer_map {
    struct buffer *slots;
    size_t mask;
    size_t count;
    size_t limit; /* the count at which it must grow */
    unsigned shift;
    struct buffer inline_slots[1 << BUFFER_MAP_INLINE_BITS];
};

void buffer_map_init(struct buffer_map *map);
void buffer_map_destroy(struct buffer_map *map);
/* The slow path of buffer_map_reserve. On failure the map is unchanged. */
bool buffer_map_grow(struct buffer_map *map);

/* Puts the entry of `ptr` under another key and returns it, or NULL if there is none. It needs
 * no memory. */
struct buffer *buffer_map_rekey(struct buffer_map *map, const void *ptr, const void *key);

/* Takes `lock` and returns the requested size of `ptr`, or 0 if it is not in the map. */
size_t buffer_map_size_of(const struct buffer_map *map, struct lock *lock, const void *ptr);

/* Makes room for one more. False if there is no memory for that. */
static inline bool buffer_map_reserve(struct buffer_map *map) {
    return LIKELY(map->count < map->limit) || buffer_map_grow(map);
}

/* The slot at which the search for `ptr` starts. */
static inline size_t buffer_map_home(const struct buffer_map *map, const void *ptr) {
    /* Buffers are often evenly spaced, and at some spacings a plain multiplicative hash sends them
     * all to a few slots. Folding the higher bits in first avoids that. */
    uintptr_t address = (uintptr_t)ptr;
    return hash_address(address ^ address >> 17) >> map->shift;
}

/* Adds an entry, of which the caller fills in the rest. Call buffer_map_reserve first.
 *
 * `ptr` should not be in the map yet. That is not asserted, because a program can bring it about by
 * freeing a wrapper's buffer straight to the upstream. */
static inline struct buffer *buffer_map_insert(struct buffer_map *map, const void *ptr) {
    assert(ptr && map->count < map->limit);
    size_t i = buffer_map_home(map, ptr);
    while (map->slots[i].ptr) {
        i = (i + 1) & map->mask;
    }
    map->count++;
    map->slots[i].ptr = ptr;
    return &map->slots[i];
}

/* Returns the entry of `ptr`, which is valid until the map changes, or NULL if there is none. */
static inline struct buffer *buffer_map_find(const struct buffer_map *map, const void *ptr) {
    assert(ptr && map->count <= map->mask);
    for (size_t i = buffer_map_home(map, ptr);; i = (i + 1) & map->mask) {
        if (map->slots[i].ptr == ptr) {
            return &map->slots[i];
        }
        if (!map->slots[i].ptr) {
            return NULL;
        }
    }
}

/* Closes the gap by shifting later entries back, so that no tombstones pile up in a long run. */
static inline void buffer_map_remove(struct buffer_map *map, struct buffer *entry) {
    size_t gap = (size_t)(entry - map->slots);
    assert(gap <= map->mask && entry->ptr && map->count > 0);
    for (size_t i = (gap + 1) & map->mask; map->slots[i].ptr; i = (i + 1) & map->mask) {
        size_t from_home = (i - buffer_map_home(map, map->slots[i].ptr)) & map->mask;
        if (from_home >= ((i - gap) & map->mask)) {
            map->slots[gap] = map->slots[i];
            gap = i;
        }
    }
    map->slots[gap].ptr = NULL;
    map->count--;
}

#endif
