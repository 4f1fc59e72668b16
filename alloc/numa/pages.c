/* The pages are mapped here and not by jemalloc, whose caches would give bound pages to its other
 * users and unbound ones to us. The kernel keeps a binding with the mapping, so it still holds
 * after the pool has discarded or moved the pages. */
#include "alloc/numa/pages.h"

#include "alloc/error.h"
#include "alloc/os/listed_lock.h"
#include "alloc/os/os.h"
#include "alloc/wrappers/core.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

struct placed_pages {
    ta_allocator base;
    struct topology *topology;
    struct placement placement;
    size_t node_bytes; /* the memory of all the nodes in `placement` */
    char name[PLACED_NAME_SIZE];
    struct listed_lock listed;
    struct records mappings;
};

static struct placed_pages *as_pages(ta_allocator *self) { return (struct placed_pages *)self; }

static void *map_bound(const struct placed_pages *pages, size_t size, size_t alignment,
                       bool is_first) {
    void *start = os_map(size, alignment);
    if (!start) {
        return error_out_of_memory(size, "the system refused to map that much");
    }
    if (is_first ? topology_bind(pages->topology, &pages->placement, start, size)
                 : placement_bind_again(&pages->placement, start, size)) {
        os_unmap(start, size);
        return NULL;
    }
    return start;
}

/* The kernel would grant such a mapping, and kill the process later when the nodes were full. */
static bool refuse_if_too_large(const struct placed_pages *pages, size_t size) {
    if (size > pages->node_bytes) {
        error_out_of_memory(size, "its NUMA nodes have less memory than that");
    }
    return size > pages->node_bytes;
}

static int pages_map(ta_allocator *self, void *start, size_t size) {
    assert(size > 0 && (uintptr_t)start % os_page_size() == 0);
    struct placed_pages *pages = as_pages(self);
    if (refuse_if_too_large(pages, size)) {
        return ENOMEM;
    }
    int failure = os_map_at(start, size);
    if (failure == 0 && placement_bind_again(&pages->placement, start, size)) {
        os_unmap(start, size);
        return ENOMEM;
    }
    if (failure != 0 && failure != EEXIST) {
        error_out_of_memory(size, "the system refused to map that much");
    }
    return failure;
}

static bool pages_unmap(ta_allocator *self, void *start, size_t size) {
    (void)self;
    return os_unmap(start, size);
}

static void *pages_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    assert(is_checked_request(self, size, alignment));
    struct placed_pages *pages = as_pages(self);
    if (refuse_if_too_large(pages, size)) {
        return NULL;
    }
    size = round_up(size, os_page_size());
    void *start = map_bound(pages, size, alignment, false);
    if (!start) {
        return NULL;
    }
    if (!records_add_and_lock(&pages->mappings, start, size)) {
        os_unmap(start, size);
        return error_out_of_memory(size, "no room for the mapping's record");
    }
    records_unlock(&pages->mappings);
    return start;
}

static void *pages_allocate(ta_allocator *self, size_t size, size_t alignment, ta_stream stream) {
    (void)stream;
    return pages_allocate_zeroed(self, size, alignment);
}

static void pages_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    (void)stream;
    struct placed_pages *pages = as_pages(self);
    struct buffer mapping;
    if (!records_remove_and_lock(&pages->mappings, ptr, &mapping)) {
        allocator_foreign_pointer(self, ptr);
        return;
    }
    records_unlock(&pages->mappings);
    /* Unmapping can split a mapping, and so fails at the kernel's limit on their number. Then the
     * memory is still given back, and only the addresses are lost. */
    if (!os_unmap(ptr, mapping.requested)) {
        os_discard(ptr, mapping.requested);
    }
}

static void pages_destroy(ta_allocator *self) {
    struct placed_pages *pages = as_pages(self);
    listed_lock_destroy(&pages->listed);
    buffer_map_destroy(&pages->mappings.map);
    topology_release(pages->topology);
    free(pages);
}

static const struct allocator_ops pages_ops = {
    .allocate = pages_allocate,
    .deallocate = pages_deallocate,
    .allocate_zeroed = pages_allocate_zeroed,
    .destroy = pages_destroy,
    .pages = &(const struct page_ops){pages_map, pages_unmap},
};

ta_allocator *placed_pages_new(struct topology *topology, const struct placement *placement) {
    struct placed_pages *pages = calloc(1, sizeof *pages);
    if (!pages) {
        return error_out_of_memory(sizeof *pages, "no room for an allocator");
    }
    pages->base = (ta_allocator){.ops = &pages_ops,
                                 .default_alignment = HOST_ALIGNMENT,
                                 .name = pages->name,
                                 .device = -1,
                                 .capabilities = TA_CAN_DISCARD_PAGES,
                                 .references = 1};
    pages->topology = topology_retain(topology);
    pages->placement = *placement;
    for (unsigned node = 0; node < MAX_NODES; node++) {
        pages->node_bytes += node_set_has(&placement->nodes, node) ? topology->node_bytes[node] : 0;
    }
    (void)snprintf(pages->name, sizeof pages->name, "numa %s:%s",
                   placement->interleaved ? "interleave" : "bind",
                   node_set_format(&placement->nodes).text);
    records_init(&pages->mappings, &pages->listed.lock);
    listed_lock_init(&pages->listed, NULL, NULL);

    /* Bind one page now, so that a kernel that refuses is an error here and not in mid-run. */
    void *probe = map_bound(pages, os_page_size(), 1, true);
    if (!probe) {
        pages_destroy(&pages->base);
        return NULL;
    }
    os_unmap(probe, os_page_size());
    return &pages->base;
}
