#include "tracking/analysis/readings.h"

#include <assert.h>

/* Keeps the readings that have a multiple of the period in their time. */
static void thin(struct readings *readings, int bits) {
    size_t kept = 0;
    for (size_t i = 0; i < readings->count; i++) {
        const struct reading *reading = &readings->items[i];
        if ((reading->point.time ^ reading->until) >> bits != 0) {
            readings->items[kept++] = *reading;
        } else {
            bool is_last = i + 1 == readings->count;
            role_bytes_add(is_last ? &readings->later : &readings->items[i + 1].point.roles,
                           &reading->point.roles);
        }
    }
    readings->count = kept;
}

void readings_add(struct readings *readings, const struct reading *reading) {
    if (readings->count == MAX_READINGS) {
        thin(readings, reading_period_bits(reading->until));
    }
    assert(readings->count < MAX_READINGS);
    struct reading *added = &readings->items[readings->count++];
    *added = *reading;
    added->point.roles = readings->later;
    readings->later = (struct role_bytes){0};
    readings->last_event = reading->point.event;
}

size_t first_reading_from(const struct readings *readings, uint64_t event) {
    size_t low = event > readings->last_event ? readings->count : 0;
    for (size_t high = readings->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (readings->items[middle].point.event < event) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static struct role_bytes *changes_from(struct readings *readings, uint64_t event) {
    size_t index = first_reading_from(readings, event);
    return index < readings->count ? &readings->items[index].point.roles : &readings->later;
}

void readings_add_lifetime(struct readings *readings, uint64_t first, uint64_t end, size_t slot,
                           size_t bytes) {
    changes_from(readings, first)->bytes[slot] += bytes;
    changes_from(readings, end)->bytes[slot] -= bytes;
}
