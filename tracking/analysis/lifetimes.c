#include "tracking/analysis/lifetimes.h"

#include <stdlib.h>

bool lifetimes_grow(struct lifetimes *list, size_t needed) {
    size_t capacity = max_size(needed, max_size(2 * list->capacity, 16));
    struct lifetime *items = realloc(list->items, capacity * sizeof *items);
    if (items) {
        list->items = items;
        list->capacity = capacity;
    }
    return items != NULL;
}

void excerpts_init(struct excerpts *excerpts) {
    *excerpts = (struct excerpts){.current = {.end = STILL_ALIVE, .is_whole_step = true}};
}

void excerpts_lose(struct excerpts *excerpts, uint64_t last_event) {
    excerpts->current.start = last_event;
    excerpts->current.lacks_buffers = excerpts->kept.lacks_buffers = true;
}

void excerpts_destroy(struct excerpts *excerpts) {
    free(excerpts->current.freed.items);
    free(excerpts->kept.freed.items);
}

const struct excerpt *excerpt_of_peak(const struct excerpts *excerpts, uint64_t peak_event) {
    return peak_event > excerpts->current.start ? &excerpts->current : &excerpts->kept;
}

static void begin_next(struct excerpts *excerpts, uint64_t last_event, uint64_t peak_event) {
    struct lifetimes spare = excerpts->current.freed;
    if (excerpt_of_peak(excerpts, peak_event) == &excerpts->current) {
        spare = excerpts->kept.freed;
        excerpts->kept = excerpts->current;
        excerpts->kept.end = last_event;
    }
    spare.count = 0;
    excerpts->current = (struct excerpt){.start = last_event, .end = STILL_ALIVE, .freed = spare};
}

void excerpts_end_step(struct excerpts *excerpts, uint64_t last_event, uint64_t peak_event) {
    begin_next(excerpts, last_event, peak_event);
    excerpts->current.is_whole_step = true;
}

static void add(struct excerpt *excerpt, const struct lifetime *freed) {
    struct lifetimes *list = &excerpt->freed;
    if (lifetimes_reserve(list, list->count + 1)) {
        list->items[list->count++] = *freed;
    } else {
        excerpt->lacks_buffers = true;
    }
}

void excerpts_add(struct excerpts *excerpts, const struct lifetime *freed, uint64_t peak_event) {
    /* No more of these can come than were alive at the end of the kept excerpt. */
    if (freed->charge.event <= excerpts->kept.end) {
        add(&excerpts->kept, freed);
    }
    add(&excerpts->current, freed);
    if (excerpts->current.freed.count == MAX_EXCERPT_BUFFERS) {
        excerpts->current.is_whole_step = false;
        begin_next(excerpts, freed->end, peak_event);
    }
}
