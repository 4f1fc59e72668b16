/* Hands out the buffers of the active profile's leaks, and takes in what was found to keep them. */
#include "alloc/error.h"
#include "alloc/sized_struct.h"
#include "tracking/producer.h"
#include "tracking/report/report.h"

#include <tensalloc/retainers.h>

enum { MOST_LEAKS = 32, MOST_BUFFERS = 1 << 20, ID_FIELD_BITS = 24 };

static uint64_t id_of(struct leak_place place) {
    return ((uint64_t)place.device << ID_FIELD_BITS | place.holder) << ID_FIELD_BITS | place.line;
}

static struct leak_place place_of(uint64_t id) {
    const uint64_t mask = (1 << ID_FIELD_BITS) - 1;
    return (struct leak_place){id >> 2 * ID_FIELD_BITS, id >> ID_FIELD_BITS & mask, id & mask};
}

/* ---- The leaks' buffers. These need the lock. ---- */

struct device_leaks {
    const struct device *device;
    ta_leak *leaks;
    size_t count;
    unsigned char *leak_of_origin; /* an index in `leaks` plus one, or 0 */
    ta_leaked_buffer
        *next[MOST_LEAKS]; /* where each leak's next buffer goes; NULL while counting */
};

/* A place that leaks both by the step and by the call is listed once. */
static size_t index_of(const struct device_leaks *list, uint64_t id) {
    size_t index = 0;
    while (index < list->count && list->leaks[index].id != id) {
        index++;
    }
    return index;
}

static void choose_leaks(struct device_leaks *list, const struct device_report *figures,
                         const struct analysis *analysis) {
    for (size_t i = 0; i < figures->leak_count && list->count < MOST_LEAKS; i++) {
        const struct leak *leak = &figures->leaks[i];
        const struct search_row *row = searches_find(&analysis->searches, leak->place);
        if (index_of(list, id_of(leak->place)) == list->count) {
            list->leaks[list->count++] = (ta_leak){.struct_size = sizeof(ta_leak),
                                                   .id = id_of(leak->place),
                                                   .kind = list->device->id.kind,
                                                   .is_by_step = leak->unit == UNIT_STEP,
                                                   .searched_bytes = row ? row->most_bytes : 0};
        }
    }
    for (name_id id = 0; id < analysis->places.origins.count; id++) {
        if (figures->is_leaking[id]) {
            size_t index =
                index_of(list, id_of(leak_place_of(&analysis->places, list->device, id)));
            list->leak_of_origin[id] = index < list->count ? (unsigned char)(index + 1) : 0;
        }
    }
}

/* Goes through the first `most` buffers of the leaks, and returns how many there were. It counts
 * them if no room has been made for them yet, and otherwise copies them. */
static size_t gather(struct device_leaks *list, const struct analysis *analysis, size_t most) {
    size_t total = 0;
    for (const struct producer *producer = producers_first(); producer; producer = producer->next) {
        const struct buffer_map *map = producer->buffers;
        for (size_t i = 0; producer->device == list->device && i <= map->mask && total < most;
             i++) {
            const struct buffer *buffer = &map->slots[i];
            size_t number = buffer->ptr ? buffer_number(buffer, profile_now()->column) : NO_BUFFER;
            if (!is_counted(number)) {
                continue;
            }
            name_id site = analysis->buffers[number].charge.site;
            size_t index = list->leak_of_origin[list->device->sites[site].origin];
            if (index-- == 0) {
                continue;
            }
            total++;
            if (list->next[index]) {
                *list->next[index]++ = (ta_leaked_buffer){buffer->ptr, buffer->requested};
            } else {
                list->leaks[index].buffer_count++;
                list->leaks[index].bytes += buffer->requested;
            }
        }
    }
    return total;
}

/* Adds the device's leaks at `leaks`, and returns how many. `room` is for their buffers. */
static size_t take_leaks(struct report *storage, const struct analysis *analysis,
                         const struct device *device, ta_leak *leaks, size_t *room) {
    struct device_report figures = {0};
    report_take_leaks(storage, &figures, analysis, device);
    if (!storage->failed) {
        report_add_piles(&figures, analysis, device);
    }
    if (figures.leak_count == 0) {
        return 0;
    }
    struct device_leaks list = {.device = device, .leaks = leaks};
    list.leak_of_origin = report_array(storage, analysis->places.origins.count, 1);
    if (!list.leak_of_origin) {
        return 0;
    }
    choose_leaks(&list, &figures, analysis);
    size_t total = gather(&list, analysis, *room);
    ta_leaked_buffer *buffers = report_array(storage, total, sizeof *buffers);
    if (!buffers) {
        return 0;
    }
    for (size_t i = 0; i < list.count; i++) {
        leaks[i].buffers = list.next[i] = buffers;
        buffers += leaks[i].buffer_count;
    }
    *room -= gather(&list, analysis, total);
    return list.count;
}

ta_error ta_visit_leaks(ta_leak_visitor visit, void *context) {
    if (!visit) {
        return error_null_argument(__func__, "visitor");
    }
    struct report storage = {0};
    ta_leak *leaks = NULL;
    size_t count = 0;
    profiler_enter();
    if (profile_now()) {
        const struct analysis *analysis = &profile_now()->analysis;
        size_t room = MOST_BUFFERS;
        leaks = report_array(&storage, analysis->device_count * MOST_LEAKS, sizeof *leaks);
        for (const struct device *each = analysis->devices; leaks && each; each = each->next) {
            count += take_leaks(&storage, analysis, each, leaks + count, &room);
        }
    }
    profiler_leave();
    for (size_t i = 0; i < count && !storage.failed; i++) {
        if (leaks[i].buffer_count > 0) {
            visit(context, &leaks[i]);
        }
    }
    report_destroy(&storage);
    if (storage.failed) {
        no_memory_for("the list of leaked buffers");
    }
    return storage.failed ? TA_ERROR_OUT_OF_MEMORY : TA_OK;
}

/* ---- What was found ---- */

static ta_error read_search(struct search *ours, const ta_search *theirs) {
    static const struct struct_layout layout = {"ta_search", SIZE_THROUGH(ta_search, retainers),
                                                sizeof(ta_search)};
    ta_search given = {.struct_size = sizeof given};
    ta_error error = sized_struct_read(&layout, &given, theirs);
    if (error != TA_OK) {
        return error;
    }
    if (given.retainer_count > TA_MAX_RETAINERS) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "a search has %d retainers at most, not %zu",
                            TA_MAX_RETAINERS, given.retainer_count);
    }
    *ours = (struct search){.place = place_of(given.leak_id),
                            .bytes = given.bytes,
                            .found = given.found_bytes,
                            .gave_up = given.gave_up,
                            .retainer_count = given.retainer_count};
    for (size_t i = 0; i < given.retainer_count; i++) {
        const ta_retainer *retainer = &given.retainers[i];
        if (!retainer->name || !retainer->name[0] || (unsigned)retainer->how >= RETENTIONS) {
            return ta_set_error(TA_ERROR_INVALID_ARGUMENT,
                                "retainer %zu needs a name, and a ta_retention for `how`", i);
        }
        ours->retainers[i] = *retainer;
    }
    return search_is_consistent(ours)
               ? TA_OK
               : ta_set_error(TA_ERROR_INVALID_ARGUMENT,
                              "a search needs bytes, and no part of them may exceed its whole");
}

/* Returns the code of a failure, and leaves it to the caller to set the error. */
static ta_error note_search(ta_profile *profile, const struct search *search) {
    struct searches *searches = &profile->analysis.searches;
    if (!analysis_has_place(&profile->analysis, search->place)) {
        return TA_ERROR_INVALID_ARGUMENT;
    }
    searches->next = *search;
    searches->next.steps = profile->analysis.steps;
    searches->next.retainer_count = 0;
    for (size_t i = 0; i < search->retainer_count; i++) {
        const ta_retainer *retainer = &search->retainers[i];
        if (!searches_add_retainer(searches, name_key_of(retainer->name), *retainer)) {
            return TA_ERROR_OUT_OF_MEMORY;
        }
    }
    if (!searches_finish(searches)) {
        return TA_ERROR_OUT_OF_MEMORY;
    }
    for (size_t i = 0; profile->trace && i < search->retainer_count; i++) {
        const ta_retainer *retainer = &search->retainers[i];
        trace_write(profile->trace,
                    &(struct record){.type = RECORD_RETAINER,
                                     .fields = {name_key_of(retainer->name).length, retainer->how,
                                                retainer->bytes, retainer->used_bytes},
                                     .text = retainer->name});
    }
    TRACE(profile, RECORD_SEARCH, search->place.device, search->place.holder, search->place.line,
          search->bytes, search->found, search->gave_up);
    return TA_OK;
}

ta_error ta_note_search(const ta_search *search) {
    if (!search) {
        return error_null_argument(__func__, "search");
    }
    struct search given = {0};
    ta_error error = read_search(&given, search);
    if (error != TA_OK) {
        return error;
    }
    profiler_enter();
    error = profile_now() ? note_search(profile_now(), &given) : TA_OK;
    profiler_leave();
    if (error == TA_ERROR_OUT_OF_MEMORY) {
        no_memory_for("a search's results");
    } else if (error != TA_OK) {
        ta_set_error(error, "the leak's id is not of the active profile");
    }
    return error;
}
