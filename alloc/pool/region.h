/* Regions, and the state of their pages. Spans say what memory is for; this file is what the
 * kernel has been told about it. All of it is under the heap's lock.
 *
 * Over a base that can map pages at a given address, a region is only a range of addresses, and is
 * mapped on demand. So what the heap does not need counts against no limit and cannot be locked.
 * Over any other upstream, a region is one of its buffers.
 *
 * A region is a whole number of chunks, each the size and alignment of a huge page. */
#ifndef ALLOC_POOL_REGION_H
#define ALLOC_POOL_REGION_H

#include "alloc/allocator.h"
#include "alloc/pool/span.h"

#include <tensalloc/host.h>

/* A process may have 65,530 mappings by default, and most are not ours to take. A pool has at most
 * one for each split and one for each unmapped hole. */
enum { MAX_MAPPING_SPLITS = 8192, MAX_UNMAPPED_HOLES = 8192 };

/* Zero is unmapped. */
struct chunk {
    uint32_t mapped_bytes;
    uint32_t warm_bytes;
    uint32_t mapping; /* neighbours that differ here are in different kernel mappings */
    /* Its pages came by mremap, so the kernel will not join a new mapping to it. */
    bool was_moved : 1;
    /* The advice once changed at its start, and the kernel may still have two mappings there. */
    bool was_cut : 1;
    bool small_pages : 1; /* the advice in force */
    bool unpromoted : 1;  /* it stays on small pages until most of them are in use */
    /* Part of it was released, so the kernel would fault it back in a small page at a time. */
    bool needs_collapse : 1;
};

struct region {
    struct region *next;
    char *start;
    size_t size;
    bool on_demand;
    struct span fence;
    struct chunk chunks[];
};

struct regions {
    struct region *first;
    ta_allocator *upstream;
    size_t mapped_bytes;
    /* How far `mapped_bytes` could rise under the process's limits when they were last read. It is
     * SIZE_MAX if there are none. */
    size_t address_budget;
    size_t chunk_size;
    ta_huge_pages huge_pages;
    bool kernel_has_huge_pages;
    bool can_discard;
    bool can_move;
    bool can_map_on_demand;
    size_t mapping_splits; /* places where we have split a kernel mapping */
    uint32_t last_mapping;
    size_t unpromoted_chunks;
};

void regions_init(struct regions *regions, ta_allocator *upstream, bool allow_moves);
void regions_set_huge_pages(struct regions *regions, ta_huge_pages huge_pages);
/* Looks at the process's limits again. Mapping pages does this too. */
void regions_update_budget(struct regions *regions);

/* A record for a range, not yet on the list. Needs no lock. NULL on failure. */
struct region *region_new(const struct regions *regions, char *start, size_t size, bool on_demand);
/* Lists the region, and returns the state of its pages. */
enum span_state regions_add(struct regions *regions, struct region *region);
/* Unlists it, and unmaps what was mapped on demand. False if some of that stays mapped. */
bool regions_remove(struct regions *regions, struct region *region);

/* Each range is of whole pages, and lies in one region. */

bool pages_are_on_demand(const struct regions *regions, const char *start);

/* Makes an unmapped range cold. Returns an errno as struct page_ops does. */
int pages_map(struct regions *regions, struct range range);
/* Unmaps a range that is all in the given state. On failure nothing has changed. */
bool pages_unmap(struct regions *regions, struct range range, enum span_state state);

/* A cold range is about to be used. `start_small` asks to start its whole chunks on small pages. */
void pages_warm(struct regions *regions, struct range range, bool start_small);
/* Discards a warm range, if `can_discard`. On failure nothing has changed. */
bool pages_cool(struct regions *regions, struct range range);

/* Whether the chunk with this address would be a huge page, but has been released in part. Filling
 * it again costs a collapse, and releasing more of it costs none. */
bool pages_are_partly_released(const struct regions *regions, char *address);

/* The stretch of chunks touched by a range that were released in part and are now wholly warm
 * again. Collapsing them into huge pages is cheaper than their faults. Each is returned only once.
 */
struct range pages_to_collapse(struct regions *regions, struct range range);

static inline bool pages_may_move(const struct regions *regions) {
    return regions->can_move && regions->mapping_splits < MAX_MAPPING_SPLITS;
}

/* Moves whole warm chunks with no locked page under `to`, which is warm but untouched. Returns how
 * many bytes it has moved, which are then cold in `from`. If that is not all, the rest of `to` may
 * have been unmapped: never use it again as it is. */
size_t pages_move(struct regions *regions, struct range from, char *to);
/* Moves whole warm chunks to an unmapped place, which turns warm, and leaves `from` unmapped. It is
 * slow, but works when no more can be mapped. On failure nothing has changed. */
bool pages_move_mapping(struct regions *regions, struct range from, char *to);

/* Keeps a warm chunk on small pages until it is promoted. False if huge pages are off anyway. */
bool pages_defer_promotion(struct regions *regions, char *chunk);

enum promotion {
    PROMOTION_WAITS, /* too little of the chunk is in use so far */
    PROMOTION_NOW,   /* pass the chunk to os_collapse */
    PROMOTION_NONE,  /* the chunk is no longer waiting, and there is nothing to do */
};

/* Promotes a chunk to a huge page if more than half of it is in memory. */
enum promotion pages_try_promotion(struct regions *regions, char *chunk);

/* One step of a walk over the unpromoted chunks, in address order: tries at most one, and returns
 * it for os_collapse if it was promoted. `*cursor` starts as NULL, and is NULL again at the end.
 * The lock may be dropped between steps. */
char *pages_promote_next(struct regions *regions, char **cursor);

#endif
