#include "inputs/trace.h"

#include "support.h"

#include <stdbool.h>
#include <stdlib.h>

typedef struct {
    int64_t time;
    uint32_t buffer;
    bool allocates;
} moment;

static int compare_moments(const void *left, const void *right) {
    const moment *a = left;
    const moment *b = right;
    if (a->time != b->time) {
        return a->time < b->time ? -1 : 1;
    }
    if (a->allocates != b->allocates) {
        return a->allocates ? 1 : -1;
    }
    return (a->buffer > b->buffer) - (a->buffer < b->buffer);
}

trace trace_from_lifetimes(const lifetime *buffers, size_t count) {
    trace result = {.events = zeroed_array(2 * count, sizeof(trace_event)),
                    .event_count = 2 * count};
    moment *moments = zeroed_array(result.event_count, sizeof *moments);
    for (size_t i = 0; i < count; i++) {
        moments[2 * i] = (moment){buffers[i].lower, (uint32_t)i, true};
        moments[2 * i + 1] = (moment){buffers[i].upper, (uint32_t)i, false};
    }
    qsort(moments, result.event_count, sizeof *moments, compare_moments);

    /* The slot freed last is used next, which keeps the table small and in the cache. */
    uint32_t *slot_of = zeroed_array(count, sizeof *slot_of);
    uint32_t *vacant = zeroed_array(count, sizeof *vacant);
    size_t vacant_count = 0;
    size_t live = 0;
    for (size_t i = 0; i < result.event_count; i++) {
        uint32_t buffer = moments[i].buffer;
        size_t size = buffers[buffer].size;
        if (moments[i].allocates) {
            slot_of[buffer] = vacant_count ? vacant[--vacant_count] : (uint32_t)result.slot_count++;
            result.events[i] = size << TRACE_SLOT_BITS | slot_of[buffer];
            live += size;
            result.peak_live_bytes = live > result.peak_live_bytes ? live : result.peak_live_bytes;
        } else {
            vacant[vacant_count++] = slot_of[buffer];
            result.events[i] = slot_of[buffer];
            live -= size;
        }
    }
    free(vacant);
    free(slot_of);
    free(moments);
    return result;
}
