#include "tracking/analysis/device.h"

#include "tracking/analysis/array.h"

#include <assert.h>
#include <stdlib.h>

struct device *device_new(struct device_id id, struct moment now) {
    struct device *device = calloc(1, sizeof *device);
    if (!device) {
        return NULL;
    }
    if (!steps_init(&device->steps) || !timeline_init(&device->timeline)) {
        device_destroy(device);
        return NULL;
    }
    excerpts_init(&device->excerpts);
    device->id = id;
    device_id_name(id, device->name);
    device->first_holder = NO_NAME;
    device->peak_step = now.steps + 1;
    device->highest =
        (struct point){.time = now.time, .step = now.steps + 1, .rss = now.coverage->end.rss};
    return device;
}

void device_destroy(struct device *device) {
    free(device->rows);
    free(device->sites);
    free(device->origins);
    free(device->peak_nest.names);
    free(device->step_nest.names);
    free(device->failed_nest.names);
    free(device->steps.entries);
    free(device->timeline.points);
    free(device->freed_since_peak.items);
    excerpts_destroy(&device->excerpts);
    free(device);
}

static bool reserve_nest(struct nest *nest, size_t depth) {
    return ARRAY_RESERVE(nest->names, nest->capacity, depth);
}

bool device_make_room(struct device *device, const struct places *places, size_t depth) {
    return ARRAY_RESERVE(device->rows, device->row_count, places->names.count) &&
           ARRAY_RESERVE(device->sites, device->site_count, places->sites.count) &&
           reserve_nest(&device->peak_nest, depth) && reserve_nest(&device->step_nest, depth) &&
           reserve_nest(&device->failed_nest, depth) &&
           lifetimes_reserve(&device->freed_since_peak, device->last_serial - device->frees + 1);
}

bool device_find_origin(struct device *device, struct places *places, name_id site) {
    struct site_row *row = &device->sites[site];
    row->has_phase = site_of(places, site)->labels[TA_LABEL_PHASE - 1] != LABEL_UNSET;
    row->origin = places_origin(places, site);
    row->has_origin = row->origin != NO_NAME &&
                      ARRAY_RESERVE(device->origins, device->origin_count, (size_t)row->origin + 1);
    return row->has_origin;
}

static void copy_nest(struct nest *to, const struct nest *from) {
    to->depth = from ? from->depth : 0;
    assert(to->depth <= to->capacity);
    for (size_t i = 0; i < to->depth; i++) {
        to->names[i] = from->names[i];
    }
}

name_id nest_path(const struct nest *nest, size_t left_out, struct places *places) {
    name_id path = PATH_EMPTY;
    for (size_t i = nest->depth; i-- > left_out && path != NO_NAME;) {
        path = places_extend(places, path, nest->names[i]);
    }
    return path;
}

static void save(struct saved *saved, uint64_t epoch, size_t level) {
    *saved = (struct saved){level_at(saved, epoch, level), epoch};
}

/* In these two, `change` wraps around to subtract. */
static void change_level(const struct device *device, struct level *level, size_t change) {
    save(&level->at_peak, device->peak_epoch, level->held);
    level->held += change;
}

static void change_levels(struct device *device, const struct charge *charge, size_t change,
                          size_t steps) {
    assert(charge->holder < device->row_count && charge->site < device->site_count);
    struct row *row = device_holder(device, charge->holder);
    save(&row->at_peak, device->peak_epoch, row->held);
    save(&row->at_highest, device->highest_epoch, row->held);
    row->held += change;

    struct site_row *site = &device->sites[charge->site];
    save(&site->at_peak, device->peak_epoch, site->held);
    if (site->trend.steps != steps) {
        trend_catch_up(&site->trend, steps, site->held);
    }
    site->held += change;

    if (charge->source != TA_SOURCE_TENSOR) {
        change_level(device, &device->sources[charge->source], change);
    }
    device->live += change;
}

void device_last_point(const struct device *device, struct point *point) {
    *point = device->highest;
    for (name_id id = device->first_holder; id != NO_NAME; id = device->rows[id].next_holder) {
        const struct row *row = &device->rows[id];
        size_t bytes = level_at(&row->at_highest, device->highest_epoch, row->held);
        if (bytes > point->holders.held[MAX_HOLDERS - 1]) {
            holders_consider(&point->holders, id, bytes);
        }
    }
}

struct reading device_reading(const struct device *device, struct moment now, uint64_t until) {
    struct point point = {.event = device->events,
                          .time = now.time,
                          .step = now.steps + 1,
                          .bytes = device->live,
                          .rss = now.coverage->end.rss,
                          .reserved = device->reserved};
    for (name_id id = device->first_holder; id != NO_NAME; id = device->rows[id].next_holder) {
        if (device->rows[id].held > point.holders.held[MAX_HOLDERS - 1]) {
            holders_consider(&point.holders, id, device->rows[id].held);
        }
    }
    return (struct reading){point, until};
}

/* Puts the level that a change has left on the timeline. */
static void plot(struct device *device, bool takes_time, struct moment now) {
    device->events += takes_time;
    bool new_stretch = device->events == timeline_boundary(&device->timeline);
    if (new_stretch) {
        device_last_point(device, &device->timeline.points[device->timeline.count]);
        timeline_add(&device->timeline, &device->after_highest);
        device->has_changes_after_highest = true;
        device->highest.roles = (struct role_bytes){0};
        device->highest.reserved = 0;
    }
    device->highest.reserved = max_size(device->highest.reserved, device->reserved);
    if (new_stretch || device->live > device->highest.bytes) {
        device->highest.event = device->events;
        device->highest.time = now.time;
        device->highest.step = now.steps + 1;
        device->highest.bytes = device->live;
        device->highest.rss = now.coverage->end.rss;
        device->highest_epoch++;
        if (device->has_changes_after_highest) {
            role_bytes_add(&device->highest.roles, &device->after_highest);
            device->after_highest = (struct role_bytes){0};
            device->has_changes_after_highest = false;
        }
    }
}

struct progress device_progress(const struct device *device, const struct coverage *coverage) {
    return (struct progress){device->last_serial, device->frees, coverage_busy_samples(coverage),
                             device->live, device->live - device->sources[TA_SOURCE_MALLOC].held};
}

static struct origin_row *origin_for(const struct device *device, const struct charge *charge) {
    assert(device->sites[charge->site].has_origin);
    return &device->origins[device->sites[charge->site].origin];
}

static void add_to_origin(struct device *device, const struct charge *charge, bool is_new,
                          struct moment now) {
    struct origin_row *origin = origin_for(device, charge);
    /* Imports and mapped files are loading by their nature. */
    if (is_new && !now.coverage->is_loading && charge->source != TA_SOURCE_MAPPED) {
        if (now.steps >= FEWEST_STEPS && origin->step != now.steps) {
            origin_restart(origin, now.steps);
        }
        struct progress progress = device_progress(device, now.coverage);
        origin_allocate(origin, charge->bytes, &progress);
    }
    origin->held += charge->bytes;
    origin->buffers++;
}

static void remove_from_origin(struct device *device, const struct charge *charge) {
    struct origin_row *origin = origin_for(device, charge);
    origin->held -= charge->bytes;
    origin->buffers--;
    origin_free(origin, charge->bytes, device->last_serial);
    device->frees++;
    device->older_freed += charge->holder == NAME_BEFORE_PROFILE ? charge->bytes : 0;
}

void device_add(struct device *device, struct charge *charge, const struct nest *nest,
                struct moment now) {
    assert(charge->bytes > 0 && charge->source < SOURCES);
    charge->serial = ++device->last_serial;
    add_to_origin(device, charge, nest != NULL, now);
    change_levels(device, charge, charge->bytes, now.steps);
    plot(device, nest != NULL, now);
    charge->event = device->events;
    charge->steps = (uint32_t)now.steps;
    charge->site_serial = ++device->sites[charge->site].last_serial;
    device->recent_peak = max_size(device->recent_peak, device->live);
    if (device->live > device->step_peak) {
        device->step_peak = device->live;
        copy_nest(&device->step_nest, nest);
    }
    if (device->live > device->peak) {
        device->peak = device->live;
        device->peak_epoch++;
        device->peak_step = now.steps + 1;
        device->peak_site = nest ? charge->site : SITE_BEFORE_PROFILE;
        device->peak_serial = charge->serial;
        device->peak_event = charge->event;
        device->freed_since_peak.count = 0;
        copy_nest(&device->peak_nest, nest);
    }
}

/* A result of a pass that is still there after this many steps have ended, or after its site has
 * made this many more, is being kept for something. */
enum { STEPS_OF_A_TEMPORARY = 2, SUCCESSORS_OF_A_TEMPORARY = 8 };

struct lifetime device_lifetime(const struct device *device, const struct charge *charge,
                                bool is_scratch, size_t steps) {
    const struct site_row *site = &device->sites[charge->site];
    uint32_t successors = (site->last_serial - charge->site_serial) % (1U << SITE_SERIAL_BITS);
    bool is_brief = site->has_phase && (uint32_t)steps - charge->steps < STEPS_OF_A_TEMPORARY &&
                    successors < SUCCESSORS_OF_A_TEMPORARY;
    return (struct lifetime){*charge, STILL_ALIVE, is_scratch,
                             charge->description.role == ROLE_UNKNOWN && (is_scratch || is_brief)};
}

/* The changes of the first point at or after an event that has happened. */
static struct role_bytes *changes_from(struct device *device, uint64_t event) {
    if (event > device->highest.event) {
        device->has_changes_after_highest = true;
        return &device->after_highest;
    }
    struct timeline *timeline = &device->timeline;
    size_t index = event < timeline->count * timeline->stride
                       ? first_point_from(timeline->points, timeline->stride, event)
                       : timeline->count;
    return index < timeline->count ? &timeline->points[index].roles : &device->highest.roles;
}

/* Notes a freed buffer wherever a report will look for it. */
static NOINLINE void keep_freed(struct device *device, const struct charge *charge, bool is_scratch,
                                size_t steps) {
    struct lifetime freed = device_lifetime(device, charge, is_scratch, steps);
    freed.end = device->events;
    size_t slot = plotted_slot(&freed);
    if (slot < PLOTTED_ROLES) {
        changes_from(device, charge->event)->bytes[slot] += charge->bytes;
        changes_from(device, freed.end)->bytes[slot] -= charge->bytes;
        readings_add_lifetime(&device->readings, charge->event, freed.end, slot, charge->bytes);
    }
    if (belongs_in_excerpt(charge->bytes, device->peak)) {
        excerpts_add(&device->excerpts, &freed, device->peak_event);
    }
    if (was_alive_at_peak(device, charge) && freed.end > device->peak_event) {
        assert(device->freed_since_peak.count < device->freed_since_peak.capacity);
        device->freed_since_peak.items[device->freed_since_peak.count++] = freed;
    }
}

void device_split_lifetime(struct device *device, struct charge *charge, size_t steps) {
    if (charge->event < device->events) {
        keep_freed(device, charge, false, steps);
        charge->event = device->events;
    }
}

void device_remove(struct device *device, const struct charge *charge, bool is_scratch,
                   struct moment now) {
    assert(charge->bytes <= device->rows[charge->holder].held && charge->bytes <= device->live);
    remove_from_origin(device, charge);
    change_levels(device, charge, -charge->bytes, now.steps);
    plot(device, true, now);
    /* Most small buffers come and go between two points and readings, and so after the peak too. */
    if (charge->event <= device->highest.event || charge->event <= device->readings.last_event ||
        charge->bytes >= SMALLEST_IN_EXCERPT) {
        keep_freed(device, charge, is_scratch, now.steps);
    }
}

void device_set_reserved(struct device *device, size_t bytes) {
    device->knows_reserved = true;
    device->reserved = bytes;
    device->peak_reserved = max_size(device->peak_reserved, bytes);
    device->step_peak_reserved = max_size(device->step_peak_reserved, bytes);
}

static bool list_by_line(const struct device *device, const struct places *places,
                         struct holders *holders) {
    size_t *held = calloc(places->labels.count, sizeof *held);
    if (!held) {
        return false;
    }
    for (name_id id = 0; id < min_size(device->site_count, places->sites.count); id++) {
        held[site_of(places, id)->labels[TA_LABEL_LINE - 1]] += device->sites[id].held;
    }
    for (name_id line = LABEL_UNSET + 1; line < places->labels.count; line++) {
        holders_consider(holders, line, held[line]);
    }
    free(held);
    return true;
}

bool device_refuse(struct device *device, const struct places *places, struct failure failure,
                   const struct nest *nest) {
    if (!list_by_line(device, places, &failure.by_line)) {
        return false;
    }
    for (name_id id = device->first_holder; id != NO_NAME; id = device->rows[id].next_holder) {
        holders_consider(&failure.by_op, id, device->rows[id].held);
    }
    failure.count = device->failure.count + 1;
    failure.live = device->live;
    failure.last_serial = device->last_serial;
    device->failure = failure;
    copy_nest(&device->failed_nest, nest);
    return true;
}

void device_end_step(struct device *device, struct places *places, struct moment now) {
    name_id path = nest_path(&device->step_nest, 0, places);
    steps_add(&device->steps, (struct step){.first = now.steps,
                                            .count = 1,
                                            .peak = device->step_peak,
                                            .peak_path = path == NO_NAME ? PATH_OTHER : path,
                                            .peak_reserved = device->step_peak_reserved,
                                            .live = device->live,
                                            .event = device->events,
                                            .time = now.time});
    device->step_peak_reserved = device->reserved;
    device->step_peak = device->live;
    device->step_nest.depth = 0;
    device->step_serial = device->last_serial;
    excerpts_end_step(&device->excerpts, device->events, device->peak_event);
}

/* ---- Taking up a stored state ---- */

void device_revive(struct device *device, const struct charge *charge) {
    device_holder(device, charge->holder)->held += charge->bytes;
    device->sites[charge->site].held += charge->bytes;
    device->sources[charge->source].held += charge->source == TA_SOURCE_TENSOR ? 0 : charge->bytes;
    device->live += charge->bytes;
    device->frees--;
    struct origin_row *origin = origin_for(device, charge);
    origin->held += charge->bytes;
    origin->buffers++;
}

void device_clear_peak(struct device *device) {
    const struct saved nothing = {0, ++device->peak_epoch};
    for (size_t id = 0; id < device->row_count; id++) {
        device->rows[id].at_peak = nothing;
    }
    for (size_t id = 0; id < device->site_count; id++) {
        device->sites[id].at_peak = nothing;
    }
    for (size_t source = 0; source < SOURCES; source++) {
        device->sources[source].at_peak = nothing;
    }
}

void device_count_at_peak(struct device *device, const struct charge *charge) {
    device->rows[charge->holder].at_peak.bytes += charge->bytes;
    device->sites[charge->site].at_peak.bytes += charge->bytes;
    device->sources[charge->source].at_peak.bytes += charge->bytes;
}
