#include "alloc/wrappers/buffer_map.h"

#include <stdlib.h>

/* While a table is small enough to stay in the CPU's cache, a collision costs more than empty slots
 * do. So an allocated table of up to this many slots is filled to an eighth, and others to half. */
enum { SPARSE_UP_TO = 1 << 14 };

static void use_slots(struct buffer_map *map, struct buffer *slots, unsigned bits) {
    size_t capacity = (size_t)1 << bits;
    map->slots = slots;
    map->mask = capacity - 1;
    map->shift = 64 - bits;
    map->count = 0;
    map->limit =
        slots == map->inline_slots || capacity > SPARSE_UP_TO ? capacity / 2 : capacity / 8;
}

void buffer_map_init(struct buffer_map *map) {
    for (size_t i = 0; i < 1 << BUFFER_MAP_INLINE_BITS; i++) {
        map->inline_slots[i].ptr = NULL;
    }
    use_slots(map, map->inline_slots, BUFFER_MAP_INLINE_BITS);
}

void buffer_map_destroy(struct buffer_map *map) {
    if (map->slots != map->inline_slots) {
        free(map->slots);
    }
}

bool buffer_map_grow(struct buffer_map *map) {
    struct buffer *old = map->slots;
    size_t old_capacity = map->mask + 1;
    unsigned bits = 64 - map->shift + (old == map->inline_slots ? 4 : 1);
    struct buffer *slots = calloc((size_t)1 << bits, sizeof *slots);
    if (!slots) {
        return false;
    }
    size_t old_count = map->count;
    use_slots(map, slots, bits);
    for (size_t i = 0; i < old_capacity; i++) {
        if (old[i].ptr) {
            *buffer_map_insert(map, old[i].ptr) = old[i];
        }
    }
    assert(map->count == old_count && map->count < map->limit);
    (void)old_count;
    if (old != map->inline_slots) {
        free(old);
    }
    return true;
}

struct buffer *buffer_map_rekey(struct buffer_map *map, const void *ptr, const void *key) {
    struct buffer *entry = buffer_map_find(map, ptr);
    if (entry) {
        struct buffer moved = *entry;
        moved.ptr = key;
        buffer_map_remove(map, entry);
        entry = buffer_map_insert(map, key);
        *entry = moved;
    }
    return entry;
}

size_t buffer_map_size_of(const struct buffer_map *map, struct lock *lock, const void *ptr) {
    lock_acquire(lock);
    const struct buffer *buffer = buffer_map_find(map, ptr);
    size_t size = buffer ? buffer->requested : 0;
    lock_release(lock);
    return size;
}
