#include "alloc/pool/page_map.h"

#include "alloc/os/os.h"

bool page_map_cover(struct page_map *map, const char *start, size_t size) {
    uintptr_t last = (uintptr_t)start + size - 1;
    if (last >= MAP_REACH) {
        return false;
    }
    for (size_t i = (uintptr_t)start / MAP_LEAF_REACH; i <= last / MAP_LEAF_REACH; i++) {
        struct page_leaf *present = atomic_load(&map->leaves[i]);
        if (present) {
            continue;
        }
        struct page_leaf *leaf = os_map_records(sizeof *leaf);
        if (!leaf) {
            return false;
        }
        if (!atomic_compare_exchange_strong(&map->leaves[i], &present, leaf)) {
            os_unmap_records(leaf, sizeof *leaf);
        }
    }
    return true;
}

static void discard_entries(void *first, size_t bytes) {
    struct range pages = aligned_part((struct range){first, bytes}, os_page_size());
    if (pages.size > 0) {
        os_discard(pages.start, pages.size);
    }
}

void page_map_discard(struct page_map *map, const char *start, size_t size) {
    while (size > 0) {
        size_t part = min_size(size, MAP_LEAF_REACH - (uintptr_t)start % MAP_LEAF_REACH);
        struct page_leaf *leaf = page_leaf_of(map, start);
        if (leaf) {
            size_t first = page_index(start);
            discard_entries((void *)&leaf->classes[first], part / MAP_PAGE);
            discard_entries(&leaf->spans[first], part / MAP_PAGE * sizeof(void *));
            discard_entries((void *)&leaf->tags[first], part / MAP_PAGE * sizeof(void *));
        }
        start += part;
        size -= part;
    }
}

void page_map_destroy(struct page_map *map) {
    for (size_t i = 0; i < MAP_REACH / MAP_LEAF_REACH; i++) {
        struct page_leaf *leaf = atomic_load_explicit(&map->leaves[i], memory_order_relaxed);
        if (leaf) {
            os_unmap_records(leaf, sizeof *leaf);
        }
    }
}
