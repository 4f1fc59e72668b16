/* Fragmentation costs address space here, not memory. A request that fits no warm hole goes where
 * its cold pages cost least. If warming those would leave the heap holding noticeably more
 * than the program has needed, idle huge pages are moved under the new buffer instead, which takes
 * no fault and no copy. Only if that is not enough are holes released, to be faulted in again. */
#include "alloc/pool/growth.h"

#include "alloc/error.h"
#include "alloc/os/os.h"
#include "alloc/pool/release.h"

#include <errno.h>
#include <string.h>

enum {
    WINDOW_SEEDS = 24, /* the largest warm holes tried as part of a window */
    WINDOW_SPANS = 16, /* the most holes in a window */
    DONOR_SAMPLES = 16,
    COLLAPSE_COST =
        4, /* a collapse counts as warming this many chunks; 16 measures about the same */
};
#define LARGE_BUFFER (32 * MIB)
#define SMALL_STEP (128 * KIB)

/* A move takes some microseconds, which is nothing if there is at most one in this many seconds. */
static const double MOVE_INTERVAL = 0.002;
static const double MOST_MOVE_DEBT = 100;

/* The debt counts recent moves, and time pays it off. Moves made while demand rises do not count,
 * because holding more idle memory would not have saved them. */
static void pay_off_move_debt(struct heap *heap, bool demand_is_rising) {
    double now = os_now();
    double debt = heap->move_debt - (now - heap->move_debt_time) / MOVE_INTERVAL;
    heap->move_debt = debt > 0 && !demand_is_rising ? debt : 0;
    heap->move_debt_time = now;
}

/* What the heap may hold before it moves pages: 1% over demand, and up to 6% while moves are
 * frequent enough to cost the program time. */
static size_t moving_threshold(const struct heap *heap) {
    size_t demand = heap_demand(heap);
    size_t slack = (size_t)((double)demand * (0.01 + 0.05 * heap->move_debt / MOST_MOVE_DEBT));
    return demand + max_size(slack, heap->regions.chunk_size);
}

/* And before it releases them: 8% over demand. */
static size_t releasing_threshold(const struct heap *heap) {
    size_t demand = heap_demand(heap);
    return demand + max_size(demand / 13, 3 * heap->regions.chunk_size);
}

/* ---- Choosing a place ---- */

static struct range overlap(const struct span *span, uintptr_t low, uintptr_t high) {
    size_t from = excess_over(low, (uintptr_t)span->start);
    size_t to = min_size(span->size, excess_over(high, (uintptr_t)span->start));
    return (struct range){span->start + from, excess_over(to, from)};
}

/* A place for the buffer, across adjacent holes of any kind. */
struct window {
    struct span *first; /* NULL if there is no such place */
    struct span *last;
    uintptr_t low;
    size_t cost;      /* in bytes to warm */
    bool start_small; /* whether its fresh pages start small */
};

/* What it costs to warm the part of a cold or unmapped hole that a buffer would need: those bytes,
 * and a collapse for each of the hole's ends that shares a chunk with warm pages. */
static size_t warming_cost(const struct heap *heap, const struct span *hole, uintptr_t low,
                           size_t size) {
    size_t chunk = heap->regions.chunk_size;
    struct range part = overlap(hole, round_down(low, chunk), round_up(low + size, chunk));
    size_t collapses = (size_t)pages_are_partly_released(&heap->regions, part.start) +
                       (size_t)pages_are_partly_released(&heap->regions, range_end(part) - 1);
    return overlap(hole, low, low + size).size + collapses * COLLAPSE_COST * chunk;
}

/* Starts at `seed` and runs upwards; where that ends too soon, reaches downwards as well. */
static struct window window_around(const struct heap *heap, struct span *seed, size_t size) {
    struct window window = {.first = seed, .last = seed, .low = (uintptr_t)seed->start};
    size_t room = seed->size;
    unsigned spans = 1;
    for (; room < size && spans < WINDOW_SPANS && span_is_hole(window.last->after); spans++) {
        window.last = window.last->after;
        room += window.last->size;
    }
    for (; room < size && spans < WINDOW_SPANS && span_is_hole(window.first->before); spans++) {
        window.first = window.first->before;
        room += window.first->size;
        window.low = (uintptr_t)span_end(window.last) - size;
    }
    if (room < size) {
        return (struct window){.cost = SIZE_MAX};
    }
    for (struct span *span = window.first; span != window.last->after; span = span->after) {
        if (span->state != SPAN_WARM) {
            window.cost += warming_cost(heap, span, window.low, size);
        }
    }
    return window;
}

static struct window choose_window(struct heap *heap, size_t size) {
    struct window best = {.cost = SIZE_MAX};
    struct span *cold = holes_best_fit(&heap->holes[SPAN_COLD], size, GRANULE);
    cold = cold ? cold : holes_best_fit(&heap->holes[SPAN_UNMAPPED], size, GRANULE);
    if (cold) {
        best = window_around(heap, cold->before->state == SPAN_WARM ? cold->before : cold, size);
    }
    struct span *seed = holes_next_smaller(&heap->holes[SPAN_WARM], NULL);
    for (unsigned i = 0; seed && i < WINDOW_SEEDS; i++) {
        struct window window = window_around(heap, seed, size);
        if (window.cost < best.cost) {
            best = window;
        }
        seed = holes_next_smaller(&heap->holes[SPAN_WARM], seed);
    }
    return best;
}

/* ---- Warming ---- */

/* Warms part of a cold or unmapped hole, and returns the warm hole that then has it. Needs two
 * spare records. NULL if it was refused, or if the hole turned out to be someone else's. */
static struct span *warm(struct heap *heap, struct span *hole, struct range part, bool start_small,
                         struct growth *growth) {
    if (hole->state == SPAN_UNMAPPED) {
        if (!page_map_cover(heap->map, part.start, part.size)) {
            growth->refused = true;
            return error_out_of_memory(part.size, "no room for the pool's records");
        }
        int failure = pages_map(&heap->regions, part);
        if (failure == EEXIST) {
            heap_convert(heap, hole, span_range(hole), SPAN_FENCE);
        }
        if (failure != 0) {
            growth->refused = failure != EEXIST;
            return NULL;
        }
    }
    pages_warm(&heap->regions, part, start_small);
    return heap_convert(heap, hole, part, SPAN_WARM);
}

static bool starts_on_small_pages(const struct heap *heap, size_t size) {
    return (heap->regions.huge_pages == TA_HUGE_PAGES_DENSE && size >= LARGE_BUFFER) ||
           density_is_low(&heap->density);
}

/* A small buffer that grows in small steps gets small pages too. The unused part of its last huge
 * page would be a large share of it. */
static bool grows_on_small_pages(const struct heap *heap, const struct span *span, size_t size) {
    return (size < LARGE_BUFFER && size - span->size < SMALL_STEP) ||
           starts_on_small_pages(heap, size);
}

/* The ranges of a warm hole that have just been warmed, in address order. */
struct fresh {
    size_t count;
    struct range ranges[WINDOW_SPANS];
};

/* Turns the window into one warm hole and returns it, or NULL as `warm` does. It warms whole units,
 * because touching a huge page brings in all of it, and because pages are moved in such units. */
static struct span *warm_window(struct heap *heap, struct window window, size_t size,
                                struct fresh *fresh, struct growth *growth) {
    size_t unit = heap_unit(heap);
    struct span *cold[WINDOW_SPANS];
    fresh->count = 0;
    for (struct span *span = window.first; span != window.last->after; span = span->after) {
        if (span->state != SPAN_WARM) {
            cold[fresh->count++] = span;
        }
    }
    struct span *hole = window.first;
    for (size_t i = 0; hole && i < fresh->count; i++) {
        fresh->ranges[i] =
            overlap(cold[i], round_down(window.low, unit), round_up(window.low + size, unit));
        hole = warm(heap, cold[i], fresh->ranges[i], window.start_small, growth);
    }
    return hole;
}

/* ---- Moving idle pages ---- */

/* A warm hole with a whole unit in it. The smallest, because large holes are the useful ones. */
static struct span *find_donor(struct heap *heap, size_t unit) {
    struct holes *holes = &heap->holes[SPAN_WARM];
    unsigned bin = holes_bin_from(holes, hole_bin(unit));
    for (unsigned i = 0; bin != NO_BIN && i < DONOR_SAMPLES; i++) {
        struct span *hole = holes->bins[bin];
        if (aligned_part(span_range(hole), unit).size > 0) {
            return hole;
        }
        bin = holes_bin_from(holes, bin + 1);
    }
    return holes_best_fit(holes, unit, unit);
}

/* Moves idle pages to the front of `target` for as long as the heap holds too much, and shrinks
 * `target` to the part that got none. Returns the place of a move that failed, whose size is 0 if
 * none did. */
static struct range move_pages_under(struct heap *heap, struct range *target, size_t unit) {
    /* Two records for the donor, and two kept back for carving the buffer. */
    while (heap_held_bytes(heap) > moving_threshold(heap) && pages_may_move(&heap->regions) &&
           heap_reserve_spans(heap, 4)) {
        struct range room = aligned_part(*target, unit);
        struct span *donor = room.size > 0 ? find_donor(heap, unit) : NULL;
        if (!donor) {
            break;
        }
        struct range source = aligned_part(span_range(donor), unit);
        size_t wanted = round_up(heap_held_bytes(heap) - moving_threshold(heap), unit);
        size_t size = min_size(min_size(source.size, room.size), wanted);
        source = (struct range){range_end(source) - size, size};
        if (os_has_locked_pages(source.start, size)) {
            if (!heap_unmap(heap, donor, source)) {
                break;
            }
            continue;
        }
        size_t moved = pages_move(&heap->regions, source, room.start);
        struct span *vacated =
            moved > 0 ? heap_convert(heap, donor, (struct range){source.start, moved}, SPAN_COLD)
                      : NULL;
        if (moved < size) {
            /* A new mapping will not have what was wrong with this one. */
            struct range rest = {source.start + moved, size - moved};
            if (!heap_unmap(heap, vacated ? vacated->after : donor, rest)) {
                os_discard(rest.start, rest.size);
                heap->regions.can_move = false;
            }
            return (struct range){room.start + moved, size - moved};
        }
        heap->move_debt += heap->move_debt < MOST_MOVE_DEBT;
        *target =
            (struct range){room.start + size, (size_t)(range_end(*target) - room.start) - size};
    }
    return (struct range){0};
}

/* A failed move may have unmapped its target. In an upstream's buffer those addresses may then be
 * anyone's, so they are never used again. If there are no records to cut them out with, the whole
 * hole is given up. */
static void abandon(struct heap *heap, struct span *hole, struct range lost) {
    bool can_cut = heap_reserve_spans(heap, 2);
    if (can_cut && pages_unmap(&heap->regions, lost, SPAN_WARM)) {
        heap_convert(heap, hole, lost, SPAN_UNMAPPED);
    } else {
        heap_convert(heap, hole, can_cut ? lost : span_range(hole), SPAN_FENCE);
    }
}

/* Moves idle pages under the fresh parts of a hole, as far as the heap holds too much, and notes
 * what is still untouched. False if a move failed, which takes part of the hole with it. */
static bool fill(struct heap *heap, struct span *hole, struct fresh *fresh) {
    /* Set aside, so that it is not its own donor. */
    holes_remove(&heap->holes[SPAN_WARM], hole);
    hole->state = SPAN_FENCE;
    struct range untouched = heap->untouched;
    struct range lost = {0};
    for (size_t i = 0; i < fresh->count && lost.size == 0; i++) {
        struct range *range = &fresh->ranges[i];
        /* Untouched pages that were released since may now get used ones in their place. */
        if (ranges_overlap(*range, untouched)) {
            untouched = (struct range){0};
        }
        lost = move_pages_under(heap, range, heap_unit(heap));
        if (range->start == range_end(untouched)) {
            untouched.size += range->size;
        } else {
            untouched = *range;
        }
    }
    hole->state = SPAN_WARM;
    holes_insert(&heap->holes[SPAN_WARM], hole);
    heap->untouched = lost.size == 0 ? untouched : (struct range){0};
    if (lost.size > 0) {
        abandon(heap, hole, lost);
    }
    return lost.size == 0;
}

static void expect_demand(struct heap *heap, size_t more) {
    pay_off_move_debt(heap, heap->used_bytes + more > heap_demand(heap));
    heap->recent_peak = max_size(heap->recent_peak, heap->used_bytes + more);
}

/* Makes the window one warm hole of `room` bytes, of which `size` are about to be used, and moves
 * idle pages under it if the heap has too many. Returns NULL if the system refused or a move
 * failed. The holes may have changed even then, so the caller must choose a new window. */
static struct span *prepare(struct heap *heap, struct window window, size_t room, size_t size,
                            struct growth *growth) {
    struct fresh fresh;
    struct span *hole = warm_window(heap, window, room, &fresh, growth);
    if (hole) {
        expect_demand(heap, size);
    }
    return hole && fill(heap, hole, &fresh) ? hole : NULL;
}

/* Releases whatever the heap still holds too much, now that no more pages can be moved. */
static void finish_growth(struct heap *heap, struct range grown, struct growth *growth) {
    heap_release(heap, excess_over(heap_held_bytes(heap), releasing_threshold(heap)),
                 WORTHWHILE_HOLE);
    /* Places that pages have left stay mapped, since they are likely to be wanted again. */
    heap_unmap_cold(
        heap, heap->regions.mapping_splits < MAX_MAPPING_SPLITS / 4 * 3 ? heap_demand(heap) : 0);
    growth->to_collapse = pages_to_collapse(&heap->regions, grown);
}

struct span *heap_take_cold(struct heap *heap, size_t size, size_t alignment,
                            struct growth *growth) {
    size_t room = size + alignment - GRANULE;
    size_t held = heap_held_bytes(heap);
    bool is_new_peak = heap->used_bytes + size > heap_demand(heap);
    if (is_new_peak) {
        growth->dense_chunk = density_look(&heap->density, &heap->regions);
    }
    struct span *hole = NULL;
    while (!hole) {
        struct window window = choose_window(heap, room);
        if (growth->refused || !window.first || !heap_reserve_spans(heap, WINDOW_SPANS + 2)) {
            return NULL;
        }
        window.start_small = starts_on_small_pages(heap, size);
        hole = prepare(heap, window, room, size, growth);
    }
    if (is_new_peak) {
        density_sample(&heap->density, &heap->regions, heap->untouched, held);
    }
    struct span *span = heap_carve(heap, hole, hole_lead(hole, alignment), size);
    /* glibc would have given such a buffer a mapping of its own, and unmapped it at its free. */
    span->flags.resets_attributes = is_new_peak && size > LARGEST_CLASS_SIZE;
    finish_growth(heap, span_range(span), growth);
    return span;
}

/* ---- Growing a buffer ---- */

bool heap_grow_in_place(struct heap *heap, struct span *span, size_t size, struct growth *growth) {
    struct range added = {span_end(span), size - span->size};
    struct span *next = span->after;
    if (!span_is_hole(next) || !heap_reserve_spans(heap, WINDOW_SPANS + 2)) {
        return false;
    }
    if (next->state == SPAN_WARM && next->size >= added.size) {
        heap_extend(heap, span, added.size);
        return true;
    }
    /* It cannot reach downwards, since the buffer is there. */
    struct window window = window_around(heap, next, added.size);
    window.start_small = grows_on_small_pages(heap, span, size);
    if (!window.first || !prepare(heap, window, added.size, added.size, growth)) {
        return false;
    }
    heap_extend(heap, span, added.size);
    finish_growth(heap, added, growth);
    return true;
}

static struct range movable_part(const struct heap *heap, const struct span *span) {
    return aligned_part(span_range(span), heap->regions.chunk_size);
}

bool heap_can_relocate(const struct heap *heap, const struct span *span) {
    return movable_part(heap, span).size >= 2 * heap->regions.chunk_size &&
           pages_may_move(&heap->regions) && pages_are_on_demand(&heap->regions, span->start);
}

/* A move that fails may have moved any of the pages, and may have unmapped any of the target. The
 * target held only zeros before. So a page there with any other byte was moved, and is copied back.
 */
static void take_back(struct range from, char *to) {
    size_t page = os_page_size();
    for (size_t offset = 0; offset < from.size; offset += page) {
        char *moved = to + offset;
        if (os_is_mapped(moved, page) &&
            (moved[0] != 0 || memcmp(moved, moved + 1, page - 1) != 0)) {
            os_discard(from.start + offset, page); /* which tells registration caches */
            memcpy(from.start + offset, moved, page);
        }
    }
}

/* Moves a buffer's pages to part of an unmapped hole, and returns the warm hole that then has them.
 * `*vacated` is the state in which that leaves `from`. NULL, with `from` intact, on failure. */
static struct span *move_contents(struct heap *heap, struct range from, struct span *hole, char *to,
                                  enum span_state *vacated) {
    struct range target = {to, from.size};
    struct growth mapping = {.refused = os_has_locked_pages(from.start, from.size)};
    struct span *warmed = mapping.refused ? NULL : warm(heap, hole, target, false, &mapping);
    if (!warmed) {
        *vacated = SPAN_UNMAPPED;
        return mapping.refused && page_map_cover(heap->map, to, from.size) &&
                       pages_move_mapping(&heap->regions, from, to)
                   ? heap_convert(heap, hole, target, SPAN_WARM)
                   : NULL;
    }
    size_t moved = pages_move(&heap->regions, from, to);
    if (moved == from.size) {
        *vacated = SPAN_COLD;
        return warmed;
    }
    if (moved > 0) {
        pages_warm(&heap->regions, (struct range){from.start, moved}, false);
    }
    take_back(from, to);
    abandon(heap, warmed, target);
    return NULL;
}

/* Gives the whole pages of `part` of a hole the default attributes. */
static void reset_attributes(struct heap *heap, struct span *hole, struct range part) {
    struct range pages = aligned_part(part, os_page_size());
    if (pages.size > 0 && !os_reset_attributes(pages.start, pages.size)) {
        heap_unmap(heap, hole, pages);
    }
}

/* Frees a span whose middle has been moved away, which has left that part `vacated`. */
static void free_vacated(struct heap *heap, struct span *span, enum span_state vacated) {
    struct range old = span_range(span);
    struct range middle = movable_part(heap, span);
    struct span *gap = heap_convert(heap, heap_give(heap, span), middle, vacated);
    struct span *before = gap->before;
    struct span *after = gap->after;
    if (vacated == SPAN_COLD && !heap_unmap(heap, gap, middle)) {
        reset_attributes(heap, gap, middle);
    }
    reset_attributes(heap, before, (struct range){old.start, (size_t)(middle.start - old.start)});
    reset_attributes(
        heap, after,
        (struct range){range_end(middle), (size_t)(range_end(old) - range_end(middle))});
}

struct span *heap_relocate(struct heap *heap, struct span *span, size_t size,
                           struct growth *growth) {
    enum { RECORDS = 12 }; /* two for each step */
    size_t chunk = heap->regions.chunk_size;
    struct span *hole = holes_best_fit(&heap->holes[SPAN_UNMAPPED], size + 3 * chunk, GRANULE);
    if (!hole || !heap_reserve_spans(heap, RECORDS)) {
        return NULL;
    }
    /* The buffer keeps its place within a chunk, so that only the ends have to be copied. */
    struct range old = span_range(span);
    struct range middle = movable_part(heap, span);
    size_t head_bytes = (size_t)(middle.start - old.start);
    struct range head = {hole->start + hole_lead(hole, chunk), round_up(head_bytes, chunk)};
    char *start = range_end(head) - head_bytes;
    struct range tail = {range_end(head) + middle.size,
                         round_up(size - head_bytes - middle.size, chunk)};

    heap->untouched = (struct range){0};
    bool start_small = starts_on_small_pages(heap, size);
    struct span *warmed = warm(heap, hole, tail, start_small, growth);
    hole = warmed ? warmed->before : NULL;
    if (hole && head.size > 0) {
        warmed = warm(heap, hole, head, start_small, growth);
        hole = warmed ? warmed->after : NULL;
    }
    enum span_state vacated = SPAN_COLD;
    warmed = hole ? move_contents(heap, middle, hole, range_end(head), &vacated) : NULL;
    if (!warmed) {
        growth->refused = true;
        return NULL;
    }
    memcpy(start, old.start, head_bytes);
    memcpy(tail.start, range_end(middle), (size_t)(range_end(old) - range_end(middle)));

    /* The old place can merge with the new one, so it is given up only once that is carved. */
    size_t peak = heap->recent_peak;
    struct span *relocated = heap_carve(heap, warmed, (size_t)(start - warmed->start), size);
    free_vacated(heap, span, vacated);
    heap->recent_peak = max_size(peak, heap->used_bytes);
    finish_growth(heap, span_range(relocated), growth);
    return relocated;
}
