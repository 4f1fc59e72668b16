#include "alloc/pool/region.h"

#include "alloc/compiler.h"
#include "alloc/host/jemalloc_base.h"
#include "alloc/os/address_space.h"
#include "alloc/os/os.h"

#include <assert.h>
#include <errno.h>

#define USUAL_CHUNK (2 * MIB)
/* arm64 with 64 KiB pages has huge pages of 512 MiB, too coarse to use. */
#define LARGEST_CHUNK (32 * MIB)

/* The chunks that a range touches. */
struct chunk_run {
    struct region *region;
    size_t first;
    size_t end;
};

static size_t chunk_count(const struct regions *regions, const struct region *region) {
    return region->size / regions->chunk_size;
}

static char *chunk_start(const struct regions *regions, const struct region *region, size_t i) {
    return region->start + i * regions->chunk_size;
}

static struct chunk_run run_of(const struct regions *regions, struct range range) {
    struct region *region = regions->first;
    while ((uintptr_t)range.start - (uintptr_t)region->start >= region->size) {
        region = region->next;
    }
    size_t offset = (size_t)(range.start - region->start);
    assert(range.size > 0 && range.size <= region->size - offset);
    return (struct chunk_run){region, offset / regions->chunk_size,
                              (offset + range.size - 1) / regions->chunk_size + 1};
}

static struct chunk_run whole_run(const struct regions *regions, struct region *region) {
    return (struct chunk_run){region, 0, chunk_count(regions, region)};
}

/* How much of a range that touches a chunk is in it. */
static uint32_t bytes_in_chunk(const struct regions *regions, const struct region *region, size_t i,
                               struct range range) {
    size_t offset = (size_t)(range.start - region->start);
    return (uint32_t)(min_size(offset + range.size, (i + 1) * regions->chunk_size) -
                      max_size(offset, i * regions->chunk_size));
}

/* ---- Mapping splits and huge-page advice ---- */

static bool splits_mapping(const struct chunk *left, const struct chunk *right) {
    return left->mapped_bytes > 0 && right->mapped_bytes > 0 &&
           (left->mapping != right->mapping || left->small_pages != right->small_pages);
}

/* The mapping splits inside a run and at its two ends. */
static size_t count_mapping_splits(const struct regions *regions, struct chunk_run run) {
    size_t last = min_size(run.end, chunk_count(regions, run.region) - 1);
    size_t mapping_splits = 0;
    for (size_t i = max_size(run.first, 1); i <= last; i++) {
        mapping_splits += splits_mapping(&run.region->chunks[i - 1], &run.region->chunks[i]);
    }
    return mapping_splits;
}

static bool only_small_pages(const struct regions *regions) {
    return regions->huge_pages == TA_HUGE_PAGES_OFF || !regions->kernel_has_huge_pages;
}

/* A partly cold chunk needs small pages, or khugepaged would fill it in again behind our back. */
static bool wants_small_pages(const struct regions *regions, const struct chunk *chunk) {
    return chunk->mapped_bytes > 0 &&
           (only_small_pages(regions) || chunk->unpromoted ||
            (chunk->warm_bytes > 0 && chunk->warm_bytes < regions->chunk_size));
}

static void advise(struct regions *regions, struct chunk_run run, bool small_pages) {
    regions->mapping_splits -= count_mapping_splits(regions, run);
    for (size_t i = run.first; i < run.end; i++) {
        run.region->chunks[i].small_pages = small_pages;
    }
    regions->mapping_splits += count_mapping_splits(regions, run);
    run.region->chunks[run.first].was_cut = true;
    if (run.end < chunk_count(regions, run.region)) {
        run.region->chunks[run.end].was_cut = true;
    }
    os_advise_huge_pages(chunk_start(regions, run.region, run.first),
                         (run.end - run.first) * regions->chunk_size, !small_pages);
}

/* Brings the kernel's advice in line with what the chunks want, unless that would split more
 * mappings than MAX_MAPPING_SPLITS allows. */
static void update_advice(struct regions *regions, struct chunk_run run) {
    const struct chunk *chunks = run.region->chunks;
    for (size_t i = run.first; i < run.end;) {
        bool small_pages = wants_small_pages(regions, &chunks[i]);
        struct chunk_run stale = {run.region, i, i};
        while (stale.end < run.end && chunks[stale.end].small_pages != small_pages &&
               wants_small_pages(regions, &chunks[stale.end]) == small_pages) {
            stale.end++;
        }
        if (stale.end > i && (regions->mapping_splits < MAX_MAPPING_SPLITS ||
                              count_mapping_splits(regions, stale) >= 2)) {
            advise(regions, stale, small_pages);
        }
        i = max_size(stale.end, i + 1);
    }
}

static void set_unpromoted(struct regions *regions, struct chunk *chunk, bool unpromoted) {
    regions->unpromoted_chunks += (size_t)unpromoted - (size_t)chunk->unpromoted;
    chunk->unpromoted = unpromoted;
}

static void forget_promotions(struct regions *regions, struct region *region) {
    for (size_t i = 0; i < chunk_count(regions, region); i++) {
        set_unpromoted(regions, &region->chunks[i], false);
    }
}

/* Counts a range as cold or warm. Chunks wholly inside it are unpromoted if `start_small`. */
static void count_warmth(struct regions *regions, struct range range, bool cold, bool start_small) {
    struct chunk_run run = run_of(regions, range);
    for (size_t i = run.first; i < run.end; i++) {
        struct chunk *chunk = &run.region->chunks[i];
        uint32_t bytes = bytes_in_chunk(regions, run.region, i, range);
        chunk->warm_bytes = cold ? chunk->warm_bytes - bytes : chunk->warm_bytes + bytes;
        assert(chunk->warm_bytes <= chunk->mapped_bytes);
        if (bytes == regions->chunk_size) {
            set_unpromoted(regions, chunk, start_small);
        } else if (cold) {
            chunk->needs_collapse = true;
        }
    }
}

static void mark(struct regions *regions, struct range range, bool cold, bool start_small) {
    count_warmth(regions, range, cold, start_small);
    update_advice(regions, run_of(regions, range));
}

/* ---- Mapping ---- */

/* Counts a new mapping. The kernel joins it to the one before, unless that came by a move. */
static void count_mapped(struct regions *regions, struct range range) {
    struct chunk_run run = run_of(regions, range);
    struct chunk *chunks = run.region->chunks;
    regions->mapping_splits -= count_mapping_splits(regions, run);
    for (size_t i = run.first; i < run.end; i++) {
        if (chunks[i].mapped_bytes == 0) {
            bool joins = i > 0 && chunks[i - 1].mapped_bytes > 0 && !chunks[i - 1].was_moved;
            chunks[i].mapping = joins ? chunks[i - 1].mapping : ++regions->last_mapping;
            chunks[i].small_pages = only_small_pages(regions);
        }
        chunks[i].mapped_bytes += bytes_in_chunk(regions, run.region, i, range);
    }
    regions->mapping_splits += count_mapping_splits(regions, run);
    regions->mapped_bytes += range.size;
}

/* For a range that has been counted as cold. */
static void count_unmapped(struct regions *regions, struct range range) {
    struct chunk_run run = run_of(regions, range);
    regions->mapping_splits -= count_mapping_splits(regions, run);
    for (size_t i = run.first; i < run.end; i++) {
        struct chunk *chunk = &run.region->chunks[i];
        chunk->mapped_bytes -= bytes_in_chunk(regions, run.region, i, range);
        if (chunk->mapped_bytes == 0) {
            set_unpromoted(regions, chunk, false);
            *chunk = (struct chunk){0};
        }
    }
    regions->mapping_splits += count_mapping_splits(regions, run);
    regions->mapped_bytes -= range.size;
}

void regions_update_budget(struct regions *regions) {
    size_t left = regions->can_map_on_demand ? address_space_left() : SIZE_MAX;
    regions->address_budget = left + min_size(regions->mapped_bytes, SIZE_MAX - left);
}

bool pages_are_on_demand(const struct regions *regions, const char *start) {
    return run_of(regions, (struct range){(char *)start, 1}).region->on_demand;
}

int pages_map(struct regions *regions, struct range range) {
    int failure = regions->upstream->ops->pages->map(regions->upstream, range.start, range.size);
    if (failure == 0) {
        count_mapped(regions, range);
        bool small_pages = only_small_pages(regions);
        os_advise_huge_pages(range.start, range.size, !small_pages);
        /* The chunks at its ends may have been mapped in part, with other advice. */
        struct chunk_run run = run_of(regions, range);
        size_t ends[] = {run.first, run.end - 1};
        for (size_t i = 0; i < 2; i++) {
            if (run.region->chunks[ends[i]].small_pages != small_pages) {
                advise(regions, (struct chunk_run){run.region, ends[i], ends[i] + 1}, !small_pages);
            }
        }
    }
    regions_update_budget(regions);
    return failure;
}

static bool unmap(const struct regions *regions, struct range range) {
    return regions->upstream->ops->pages->unmap(regions->upstream, range.start, range.size);
}

bool pages_unmap(struct regions *regions, struct range range, enum span_state state) {
    if (!pages_are_on_demand(regions, range.start) || !unmap(regions, range)) {
        return false;
    }
    if (state == SPAN_WARM) {
        count_warmth(regions, range, true, false);
    }
    count_unmapped(regions, range);
    update_advice(regions, run_of(regions, range));
    return true;
}

/* ---- Regions ---- */

void regions_init(struct regions *regions, ta_allocator *upstream, bool allow_moves) {
    size_t huge_page = os_huge_page_size();
    bool is_usable = huge_page > 0 && huge_page <= LARGEST_CHUNK;
    regions->upstream = upstream;
    regions->chunk_size = is_usable ? huge_page : USUAL_CHUNK;
    /* MADV_COLLAPSE would make huge pages even where the administrator has forbidden them. */
    regions->kernel_has_huge_pages = is_usable && !os_forbids_huge_pages();
    regions->can_discard = ta_allocator_can(upstream, TA_CAN_DISCARD_PAGES);
    regions->can_move = allow_moves && regions->can_discard && os_can_move_pages();
    regions->can_map_on_demand = upstream->ops->pages != NULL;
    regions->address_budget = SIZE_MAX;
}

void regions_set_huge_pages(struct regions *regions, ta_huge_pages huge_pages) {
    if (huge_pages == regions->huge_pages) {
        return;
    }
    regions->huge_pages = huge_pages;
    for (struct region *region = regions->first; region; region = region->next) {
        forget_promotions(regions, region);
        if (regions->can_discard) {
            update_advice(regions, whole_run(regions, region));
        }
    }
}

struct region *region_new(const struct regions *regions, char *start, size_t size, bool on_demand) {
    struct region *region =
        record_alloc(sizeof *region + size / regions->chunk_size * sizeof(struct chunk));
    if (region) {
        region->start = start;
        region->size = size;
        region->on_demand = on_demand;
        region->fence.state = SPAN_FENCE;
    }
    return region;
}

enum span_state regions_add(struct regions *regions, struct region *region) {
    region->next = regions->first;
    regions->first = region;
    if (region->on_demand) {
        return SPAN_UNMAPPED;
    }
    struct range whole = {region->start, region->size};
    count_mapped(regions, whole);
    if (!regions->can_discard || !os_discard(whole.start, whole.size)) {
        count_warmth(regions, whole, false, false);
        return SPAN_WARM;
    }
    advise(regions, whole_run(regions, region), only_small_pages(regions));
    return SPAN_COLD;
}

static bool is_ours_and_mapped(const struct span *span) {
    return span->state != SPAN_UNMAPPED && span->state != SPAN_FENCE;
}

bool regions_remove(struct regions *regions, struct region *region) {
    bool is_unmapped = true;
    for (const struct span *span = region->fence.after; region->on_demand && span != &region->fence;
         span = span->after) {
        struct range stretch = {span->start, 0};
        for (; is_ours_and_mapped(span); span = span->after) {
            stretch.size += span->size;
        }
        if (stretch.size > 0) {
            is_unmapped &= unmap(regions, stretch);
            span = span->before;
        }
    }
    regions->mapping_splits -= count_mapping_splits(regions, whole_run(regions, region));
    for (size_t i = 0; i < chunk_count(regions, region); i++) {
        regions->mapped_bytes -= region->chunks[i].mapped_bytes;
        regions->unpromoted_chunks -= region->chunks[i].unpromoted;
    }
    struct region **link = &regions->first;
    while (*link != region) {
        link = &(*link)->next;
    }
    *link = region->next;
    return is_unmapped;
}

/* ---- Warming and cooling ---- */

void pages_warm(struct regions *regions, struct range range, bool start_small) {
    mark(regions, range, false, start_small && !only_small_pages(regions));
}

bool pages_cool(struct regions *regions, struct range range) {
    if (!os_discard(range.start, range.size)) {
        return false;
    }
    mark(regions, range, true, false);
    return true;
}

bool pages_are_partly_released(const struct regions *regions, char *address) {
    struct chunk_run run = run_of(regions, (struct range){address, 1});
    size_t warm_bytes = run.region->chunks[run.first].warm_bytes;
    return !only_small_pages(regions) && warm_bytes > 0 && warm_bytes < regions->chunk_size;
}

struct range pages_to_collapse(struct regions *regions, struct range range) {
    struct chunk_run run = run_of(regions, range);
    struct range stretch = {0};
    for (size_t i = run.first; i < run.end; i++) {
        struct chunk *chunk = &run.region->chunks[i];
        if (chunk->needs_collapse && chunk->warm_bytes == regions->chunk_size &&
            !chunk->small_pages) {
            chunk->needs_collapse = false;
            stretch.start = stretch.size > 0 ? stretch.start : chunk_start(regions, run.region, i);
            stretch.size = (size_t)(chunk_start(regions, run.region, i + 1) - stretch.start);
        }
    }
    return stretch;
}

/* ---- Moving ---- */

/* The chunks at the start of a range that are in one kernel mapping, as far as we know. */
static struct range first_mapping_of(const struct regions *regions, struct range range) {
    struct chunk_run run = run_of(regions, range);
    size_t end = run.first + 1;
    const struct chunk *chunks = run.region->chunks;
    while (end < run.end && !chunks[end].was_cut &&
           !splits_mapping(&chunks[end - 1], &chunks[end])) {
        end++;
    }
    return (struct range){range.start, (end - run.first) * regions->chunk_size};
}

/* The pages of one mapping arrive as a new one, with the advice that they had. */
static void count_arrival(struct regions *regions, struct range from, char *to) {
    struct chunk_run source = run_of(regions, from);
    struct chunk_run target = run_of(regions, (struct range){to, from.size});
    regions->last_mapping++;
    regions->mapping_splits -= count_mapping_splits(regions, target);
    for (size_t i = target.first; i < target.end; i++) {
        struct chunk *chunk = &target.region->chunks[i];
        struct chunk *origin = &source.region->chunks[source.first + i - target.first];
        chunk->mapping = regions->last_mapping;
        chunk->was_moved = true;
        chunk->was_cut = false;
        chunk->small_pages = origin->small_pages;
        chunk->needs_collapse = origin->needs_collapse;
        origin->needs_collapse = false;
        set_unpromoted(regions, chunk, origin->unpromoted);
    }
    regions->mapping_splits += count_mapping_splits(regions, target);
    update_advice(regions, target);
}

size_t pages_move(struct regions *regions, struct range from, char *to) {
    size_t moved = 0;
    while (moved < from.size) {
        struct range part =
            first_mapping_of(regions, (struct range){from.start + moved, from.size - moved});
        if (!os_move_pages(part.start, to + moved, part.size)) {
            /* EFAULT means only that a buffer's user has split this mapping. */
            regions->can_move = errno == EFAULT && pages_are_on_demand(regions, part.start);
            break;
        }
        count_arrival(regions, part, to + moved);
        mark(regions, part, true, false);
        moved += part.size;
    }
    return moved;
}

/* The move would replace whatever is there, so this maps each part of the range to find out. */
static bool is_vacant(struct range range, size_t step) {
    for (size_t offset = 0; offset < range.size; offset += step) {
        if (os_map_at(range.start + offset, step) != 0 || !os_unmap(range.start + offset, step)) {
            return false;
        }
    }
    return true;
}

bool pages_move_mapping(struct regions *regions, struct range from, char *to) {
    struct range target = {to, from.size};
    /* At the limit on mappings the kernel could stop halfway, with no way back. */
    if (!pages_are_on_demand(regions, from.start) || !is_vacant(target, regions->chunk_size) ||
        !address_space_has_spare_mappings() || !os_move_mapping(from.start, to, from.size)) {
        return false;
    }
    count_mapped(regions, target);
    count_warmth(regions, target, false, false);
    for (size_t moved = 0; moved < from.size;) {
        struct range part =
            first_mapping_of(regions, (struct range){from.start + moved, from.size - moved});
        count_arrival(regions, part, to + moved);
        moved += part.size;
    }
    count_warmth(regions, from, true, false);
    count_unmapped(regions, from);
    return true;
}

/* ---- Promotion ---- */

bool pages_defer_promotion(struct regions *regions, char *chunk) {
    if (only_small_pages(regions)) {
        return false;
    }
    struct chunk_run run = run_of(regions, (struct range){chunk, 1});
    set_unpromoted(regions, &run.region->chunks[run.first], true);
    update_advice(regions, run);
    return true;
}

enum promotion pages_try_promotion(struct regions *regions, char *chunk) {
    struct chunk_run run = run_of(regions, (struct range){chunk, 1});
    struct chunk *state = &run.region->chunks[run.first];
    if (!state->unpromoted) {
        return PROMOTION_NONE;
    }
    if (os_resident_bytes(chunk, regions->chunk_size) <= regions->chunk_size / 2) {
        return PROMOTION_WAITS;
    }
    set_unpromoted(regions, state, false);
    update_advice(regions, run);
    return state->small_pages ? PROMOTION_NONE : PROMOTION_NOW;
}

/* The lowest region that ends above `address`, or NULL. */
static struct region *region_from(const struct regions *regions, uintptr_t address) {
    struct region *found = NULL;
    for (struct region *region = regions->first; region; region = region->next) {
        uintptr_t start = (uintptr_t)region->start;
        if (start + region->size > address && (!found || start < (uintptr_t)found->start)) {
            found = region;
        }
    }
    return found;
}

char *pages_promote_next(struct regions *regions, char **cursor) {
    uintptr_t address = (uintptr_t)*cursor;
    struct region *region = regions->unpromoted_chunks > 0 ? region_from(regions, address) : NULL;
    if (!region) {
        *cursor = NULL;
        return NULL;
    }
    size_t count = chunk_count(regions, region);
    size_t i = excess_over(address, (uintptr_t)region->start) / regions->chunk_size;
    while (i < count - 1 && !region->chunks[i].unpromoted) {
        i++;
    }
    char *start = chunk_start(regions, region, i);
    *cursor = start + regions->chunk_size;
    return pages_try_promotion(regions, start) == PROMOTION_NOW ? start : NULL;
}
