#include "alloc/pool/slab.h"

#include "alloc/host/jemalloc_base.h"

#include <assert.h>

enum { MAX_SLOTS = 64, FEWEST_PAGES = 4, MOST_PAGES = 16 };

size_t slab_size(unsigned size_class) {
    size_t slot = class_size(size_class);
    if (slot * MAX_SLOTS <= FEWEST_PAGES * MAP_PAGE) {
        return slot * MAX_SLOTS;
    }
    /* Small, because one live slot pins the slab; but not so that over 1/64 is left over. */
    size_t size = FEWEST_PAGES * MAP_PAGE;
    while (size % slot > size / 64 && size < min_size(MOST_PAGES * MAP_PAGE, slot * MAX_SLOTS)) {
        size += MAP_PAGE;
    }
    return size;
}

static uint64_t all_slots(const struct span *slab) {
    return UINT64_MAX >> (MAX_SLOTS - slab->slot_count);
}

static void map_pages(struct heap *heap, struct span *slab, unsigned size_class) {
    for (size_t offset = 0; offset < slab->size; offset += MAP_PAGE) {
        page_map_set(heap->map, slab->start + offset, size_class, slab);
    }
}

void slab_make(struct heap *heap, struct span *span, unsigned size_class) {
    assert(span->size == slab_size(size_class) && (uintptr_t)span->start % MAP_PAGE == 0);
    span->slot_count = (uint8_t)(span->size / class_size(size_class));
    span->free_slots = 0;
    heap->free_slot_bytes += span->size - span->slot_count * class_size(size_class);
    map_pages(heap, span, size_class);
}

void slab_open(struct heap *heap, struct span *slab, unsigned size_class) {
    slab->free_slots = all_slots(slab);
    heap->free_slot_bytes += slab->slot_count * class_size(size_class);
    span_list_push(&heap->open_slabs[size_class], slab);
}

static void map_tags(struct heap *heap, struct span *slab, slot_tag *tags) {
    for (size_t offset = 0; offset < slab->size; offset += MAP_PAGE) {
        page_map_set_tags(heap->map, slab->start + offset, tags ? tags + offset / GRANULE : NULL);
    }
    slab->flags.has_tags = tags != NULL;
}

bool slab_add_tags(struct heap *heap, struct span *slab) {
    if (!slab->flags.has_tags) {
        map_tags(heap, slab, record_alloc(slab->size / GRANULE * sizeof(slot_tag)));
    }
    return slab->flags.has_tags;
}

static void close_slab(struct heap *heap, struct span *slab) {
    span_list_remove(slab);
    map_pages(heap, slab, CLASS_NONE);
    if (slab->flags.has_tags) {
        slot_tag *tags = page_map_tags(heap->map, slab->start);
        map_tags(heap, slab, NULL);
        record_free((void *)tags);
    }
    heap->free_slot_bytes -= slab->size;
    heap_give(heap, slab);
}

size_t slab_take(struct heap *heap, unsigned size_class, void **slots, size_t count) {
    size_t slot = class_size(size_class);
    size_t taken = 0;
    while (taken < count && heap->open_slabs[size_class]) {
        struct span *slab = heap->open_slabs[size_class];
        uint64_t free_slots = slab->free_slots;
        for (; free_slots && taken < count; free_slots &= free_slots - 1) {
            slots[taken++] = slab->start + lowest_bit(free_slots) * slot;
        }
        slab->free_slots = free_slots;
        if (!free_slots) {
            span_list_remove(slab);
        }
    }
    heap->free_slot_bytes -= taken * slot;
    return taken;
}

void slab_give(struct heap *heap, unsigned size_class, void *const *slots, size_t count) {
    size_t slot = class_size(size_class);
    uint64_t reciprocal = UINT32_MAX / slot + 1; /* exact for offsets within a slab */
    heap->free_slot_bytes += count * slot;
    for (size_t i = 0; i < count; i++) {
        struct span *slab = page_map_slab(heap->map, slots[i]);
        if (!slab->free_slots) {
            span_list_push(&heap->open_slabs[size_class], slab);
        }
        uint64_t offset = (uint64_t)((char *)slots[i] - slab->start);
        slab->free_slots |= UINT64_C(1) << (offset * reciprocal >> 32);
        if (slab->free_slots == all_slots(slab)) {
            close_slab(heap, slab);
        }
    }
}
