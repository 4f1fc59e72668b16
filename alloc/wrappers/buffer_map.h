/* Live buffers by address: open addressing with linear probing. The caller does the locking. */
#ifndef ALLOC_BUFFER_MAP_H
#define ALLOC_BUFFER_MAP_H

#include "alloc/os/lock.h"

struct buffer {
    const void *ptr; /* NULL in an empty slot */
    size_t requested;
    union {
        size_t allocated; /* in a tracker */
        size_t number;    /* in the profiler */
        void *block;      /* in a GPU allocator */
    };
};

enum { BUFFER_MAP_INLINE_BITS = 3 };

/* Most ops have a few buffers, which fit inline. So a map must not be moved. */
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
bool buffer_map_grow(struct buffer_map *map);

/* Puts the entry of `ptr` under another key and returns it, or NULL if there is none. */
struct buffer *buffer_map_rekey(struct buffer_map *map, const void *ptr, const void *key);

/* Takes `lock` and returns the requested size of `ptr`, or 0 if it is not in the map. */
size_t buffer_map_size_of(const struct buffer_map *map, struct lock *lock, const void *ptr);

/* Makes room for one more. False if there is no memory for that. */
static inline bool buffer_map_reserve(struct buffer_map *map) {
    return LIKELY(map->count < map->limit) || buffer_map_grow(map);
}

static inline size_t buffer_map_home(const struct buffer_map *map, const void *ptr) {
    /* Buffers lie at even strides, some of which a plain multiplication sends to a few slots. */
    uintptr_t address = (uintptr_t)ptr;
    return hash_address(address ^ address >> 17) >> map->shift;
}

/* Needs room, and `ptr` not to be there yet. The caller fills in the rest of the entry. */
static inline struct buffer *buffer_map_insert(struct buffer_map *map, const void *ptr) {
    size_t i = buffer_map_home(map, ptr);
    while (map->slots[i].ptr) {
        i = (i + 1) & map->mask;
    }
    map->count++;
    map->slots[i].ptr = ptr;
    return &map->slots[i];
}

/* The entry, valid until the map changes; or NULL. */
static inline struct buffer *buffer_map_find(const struct buffer_map *map, const void *ptr) {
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
