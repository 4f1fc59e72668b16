#include "tracking/trace/restore.h"

#include "tracking/trace/state.h"

#include <limits.h>
#include <stdlib.h>

/* A state as it is gathered from its records. */
struct stored {
    struct input input;
    unsigned char *bytes;
    size_t size;
    size_t capacity;
    struct record end;
    struct analysis analysis;
};

/* The records ahead of the state are those of events that it already counts. */
static enum restored gather(struct stored *stored, uint64_t part) {
    struct record *record = &stored->end;
    input_enter_part(&stored->input, part);
    stored->size = 0;
    while (input_next(&stored->input, record)) {
        if (record->type == RECORD_STATE_END) {
            return record->fields[0] > STATE_LAYOUT ? RESTORE_TOO_NEW : RESTORED;
        }
        if (record->type == RECORD_PART && record->fields[0] != part) {
            return RESTORE_DAMAGED;
        }
        if (record->type == RECORD_STATE && record->fields[0] > 0) {
            size_t size = stored->size + record->fields[0];
            if (!ARRAY_RESERVE(stored->bytes, stored->capacity, size)) {
                return RESTORE_NO_MEMORY;
            }
            memcpy(stored->bytes + stored->size, record->text, record->fields[0]);
            stored->size = size;
        }
    }
    return stored->input.end == INPUT_OVERTAKEN ? RESTORE_OVERTAKEN : RESTORE_DAMAGED;
}

/* Of the events that a follower has missed, only a new peak is known. */
static void carry_recent_peaks(struct analysis *next, const struct analysis *last) {
    for (struct device *device = next->devices; device; device = device->next) {
        const struct device *known = last->device_by_number[device->number];
        device->recent_peak = known && known->peak == device->peak
                                  ? max_size(known->recent_peak, device->live)
                                  : device->peak;
    }
}

static enum restored restore_from(struct replay *replay, struct stored *stored, uint64_t part) {
    enum restored result = gather(stored, part);
    if (result != RESTORED) {
        return result;
    }
    uint64_t rank = stored->end.fields[2];
    if (stored->size == 0 || rank > (uint64_t)INT_MAX + 1) {
        return RESTORE_DAMAGED;
    }
    enum outcome outcome = analysis_init(&stored->analysis)
                               ? state_read(&stored->analysis, stored->bytes, stored->size)
                               : NO_MEMORY;
    if (outcome != TAKEN) {
        analysis_destroy(&stored->analysis);
        return outcome == INVALID ? RESTORE_DAMAGED : RESTORE_NO_MEMORY;
    }
    carry_recent_peaks(&stored->analysis, replay->analysis);
    analysis_replace(replay->analysis, &stored->analysis);
    replay->input = stored->input;
    replay->clock = stored->end.fields[1];
    replay->profile->rank = (int)((int64_t)rank - 1);
    return RESTORED;
}

enum restored restore(struct replay *replay, bool tries_older_part) {
    uint64_t older = 0;
    uint64_t newer = 0;
    if (!input_find_parts(&replay->input, &older, &newer)) {
        return RESTORE_OVERTAKEN;
    }
    struct stored *stored = calloc(1, sizeof *stored);
    if (!stored) {
        return RESTORE_NO_MEMORY;
    }
    stored->input = replay->input;
    bool has_two = older < newer;
    enum restored result = restore_from(replay, stored, tries_older_part ? older : newer);
    /* The newer part may not have all of its state yet. */
    if (result == RESTORE_DAMAGED && has_two) {
        result = restore_from(replay, stored, tries_older_part ? newer : older);
    }
    free(stored->bytes);
    free(stored);
    return result;
}
