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
 * one for each seam and one for each unmapped hole. */
enum { MAX_SEAMS = 8192, MAX_UNMAPPED_HOLES = 8192 };

/* Zero is unmapped. */
struct chunk {
    uint32_t mapped_bytes;
    uint32_t warm_bytes;
    uint32_t mapping;   /* neighbours that differ here are in different kernel mappings */
    bool was_moved : 1; /* so the kernel will not join a new mapping to it */
    bool was_cut : 1;   /* advice once changed at its start, and the kernel may not have rejoined */
    bool small_pages : 1; /* the advice in force */
    bool on_trial : 1;    /* kept on small pages until it is seen dense */
    bool split : 1;       /* released in part, so it would be faulted back a small page at a time */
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
    /* What `mapped_bytes` could rise to under the process's limits, when last asked; or SIZE_MAX.
     */
    size_t address_budget;
    size_t chunk_size;
    ta_huge_pages huge_pages;
    bool kernel_has_huge_pages;
    bool can_discard;
    bool can_move;
    bool can_map_on_demand;
    size_t seams; /* places where we have split a kernel mapping */
    uint32_t last_mapping;
    size_t chunks_on_trial;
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

/* A cold range is about to be used. `on_trial` asks to start its whole chunks on small pages. */
void pages_warm(struct regions *regions, struct range range, bool on_trial);
/* Discards a warm range, if `can_discard`. On failure nothing has changed. */
bool pages_cool(struct regions *regions, struct range range);

/* The stretch of chunks touched by a range that were split and are now wholly warm again. Making
 * them huge pages at once is cheaper than their faults. They then count as mended. */
struct range pages_to_mend(struct regions *regions, struct range range);

static inline bool pages_may_move(const struct regions *regions) {
    return regions->can_move && regions->seams < MAX_SEAMS;
}

/* Moves whole warm chunks with no locked page under `to`, which is warm but untouched. Returns how
 * many bytes it has moved, which are then cold in `from`. If that is not all, the rest of `to` may
 * have been unmapped: never use it again as it is. */
size_t pages_move(struct regions *regions, struct range from, char *to);
/* Moves whole warm chunks to an unmapped place, which turns warm, and leaves `from` unmapped. It is
 * slow, but works when no more can be mapped. On failure nothing has changed. */
bool pages_move_mapping(struct regions *regions, struct range from, char *to);

/* Puts a warm chunk on trial. False if there are no huge pages to withhold. */
bool pages_start_trial(struct regions *regions, char *chunk);

enum trial_state {
    TRIAL_GOES_ON,
    TRIAL_PASSED, /* just now, so the chunk is for os_collapse */
    TRIAL_OVER,
};

/* Ends a chunk's trial if more than half of it is in memory. */
enum trial_state pages_check_trial(struct regions *regions, char *chunk);

/* Looks at the first chunk on trial at or above `*cursor`, and moves the cursor past it, or to
 * NULL if there is none. If the chunk is dense, ends its trial and returns it for os_collapse. */
char *pages_end_trial(struct regions *regions, char **cursor);

#endif
