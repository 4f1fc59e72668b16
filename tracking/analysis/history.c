#include "tracking/analysis/history.h"

#include "tracking/analysis/array.h"

bool steps_init(struct steps *steps) {
    *steps = (struct steps){.stride = 1};
    return ARRAY_RESERVE(steps->entries, steps->capacity, 2);
}

struct step steps_joined(struct step earlier, struct step later) {
    struct step both = later.peak > earlier.peak ? later : earlier;
    both.first = earlier.first;
    both.count = earlier.count + later.count;
    both.peak_reserved = max_size(earlier.peak_reserved, later.peak_reserved);
    both.live = later.live;
    both.event = later.event;
    both.time = later.time;
    return both;
}

void steps_add(struct steps *steps, struct step step) {
    if (steps->count > 0 && steps->entries[steps->count - 1].count < steps->stride) {
        steps->entries[steps->count - 1] = steps_joined(steps->entries[steps->count - 1], step);
        return;
    }
    if (steps->count == MAX_STEP_ENTRIES ||
        !ARRAY_RESERVE(steps->entries, steps->capacity, steps->count + 1)) {
        steps->count /= 2;
        steps->stride *= 2;
        for (size_t i = 0; i < steps->count; i++) {
            steps->entries[i] = steps_joined(steps->entries[2 * i], steps->entries[2 * i + 1]);
        }
    }
    steps->entries[steps->count++] = step;
}

bool timeline_init(struct timeline *timeline) {
    *timeline = (struct timeline){.stride = 1};
    return ARRAY_RESERVE(timeline->points, timeline->capacity, 2);
}

void timeline_add(struct timeline *timeline, struct role_bytes *later) {
    timeline->count++;
    if (timeline->count == MAX_POINTS ||
        !ARRAY_RESERVE(timeline->points, timeline->capacity, timeline->count + 1)) {
        timeline->count /= 2;
        timeline->stride *= 2;
        for (size_t i = 0; i < timeline->count; i++) {
            struct point *pair = &timeline->points[2 * i];
            size_t reserved = max_size(pair[0].reserved, pair[1].reserved);
            bool keeps_second = pair[1].bytes > pair[0].bytes;
            /* The changes of the point that goes pass to the one after it. */
            struct role_bytes *heir = keeps_second              ? &pair[1].roles
                                      : i + 1 < timeline->count ? &pair[2].roles
                                                                : later;
            role_bytes_add(heir, &pair[!keeps_second].roles);
            timeline->points[i] = pair[keeps_second];
            timeline->points[i].reserved = reserved;
        }
    }
}

void holders_consider(struct holders *holders, name_id holder, size_t bytes) {
    /* Most lists have only a few holders, so this starts at the largest and stops at the last. */
    size_t i = 0;
    while (i < MAX_HOLDERS && bytes <= holders->held[i]) {
        i++;
    }
    for (; i < MAX_HOLDERS && bytes > 0; i++) {
        name_id displaced = holders->ids[i];
        size_t displaced_bytes = holders->held[i];
        holders->ids[i] = holder;
        holders->held[i] = bytes;
        holder = displaced;
        bytes = displaced_bytes;
    }
}
