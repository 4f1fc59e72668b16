/* A device's past in the state of a trace. It is written coarser than the analysis has it, by the
 * rules by which the analysis makes room, so that the whole run stays in view and peaks stay exact.
 */
#include "tracking/trace/state.h"

void transfer_holders(struct columns *columns, struct holders *holders, const struct names *names) {
    for (size_t i = 0; i < MAX_HOLDERS; i++) {
        ID(columns, holders->ids[i], *names);
        NUMBER(columns, holders->held[i]);
    }
}

static void transfer_roles(struct columns *columns, struct role_bytes *roles) {
    for (size_t i = 0; i < PLOTTED_ROLES; i++) {
        NUMBER(columns, roles->bytes[i]);
    }
}

static void transfer_point(struct columns *columns, const struct analysis *analysis,
                           const struct device *device, struct point *point) {
    next_row(columns);
    AT_MOST(columns, point->event, device->events);
    AT_MOST(columns, point->time, analysis->time);
    AT_MOST(columns, point->step, analysis->steps + 1);
    AT_MOST(columns, point->bytes, device->peak);
    NUMBER(columns, point->rss);
    NUMBER(columns, point->reserved);
    transfer_holders(columns, &point->holders, &analysis->places.names);
    transfer_roles(columns, &point->roles);
}

/* ---- Steps ---- */

static void transfer_step(struct columns *columns, const struct analysis *analysis,
                          const struct device *device, struct step *step) {
    next_row(columns);
    AT_MOST(columns, step->first, analysis->steps);
    AT_MOST(columns, step->count, analysis->steps);
    AT_MOST(columns, step->peak, device->peak);
    ID(columns, step->peak_path, analysis->places.paths);
    NUMBER(columns, step->peak_reserved);
    AT_MOST(columns, step->live, device->peak);
    AT_MOST(columns, step->event, device->events);
    AT_MOST(columns, step->time, analysis->time);
    require(columns, step->first > 0 && step->count > 0);
}

static void write_steps(struct columns *columns, const struct analysis *analysis,
                        const struct device *device, size_t entries) {
    const struct steps *steps = &device->steps;
    size_t group = steps->count / (entries + 1) + 1;
    next_row(columns);
    columns_put(columns, (steps->count + group - 1) / group);
    for (size_t first = 0; first < steps->count; first += group) {
        struct step step = steps->entries[first];
        for (size_t i = first + 1; i < min_size(first + group, steps->count); i++) {
            step = steps_joined(step, steps->entries[i]);
        }
        transfer_step(columns, analysis, device, &step);
    }
}

/* The steps that follow get an entry each. */
static void read_steps(struct columns *columns, const struct analysis *analysis,
                       struct device *device) {
    struct steps *steps = &device->steps;
    next_row(columns);
    size_t count = columns_get(columns, MAX_KEPT_ENTRIES + 1);
    while (
        steps->count < count &&
        require_memory(columns, ARRAY_RESERVE(steps->entries, steps->capacity, steps->count + 1))) {
        transfer_step(columns, analysis, device, &steps->entries[steps->count++]);
    }
}

/* ---- The timeline, whose last point is that of the stretch under way ---- */

static void write_timeline(struct columns *columns, const struct analysis *analysis,
                           const struct device *device, size_t entries) {
    const struct timeline *timeline = &device->timeline;
    size_t group = 1;
    while (timeline->count / group >= entries) {
        group *= 2;
    }
    next_row(columns);
    columns_put(columns, (uint64_t)__builtin_ctzll(timeline->stride * group));
    struct point last;
    device_last_point(device, &last);
    struct role_bytes later = {0}; /* the changes since the point that was chosen last */
    for (size_t first = 0; first <= timeline->count; first += group) {
        struct point highest = {0};
        for (size_t i = first; i < first + group && i <= timeline->count; i++) {
            const struct point *point = i < timeline->count ? &timeline->points[i] : &last;
            size_t reserved = max_size(highest.reserved, point->reserved);
            role_bytes_add(&later, &point->roles);
            if (i == first || point->bytes > highest.bytes) {
                role_bytes_add(&later, &highest.roles);
                highest = *point;
                highest.roles = later;
                later = (struct role_bytes){0};
            }
            highest.reserved = reserved;
        }
        transfer_point(columns, analysis, device, &highest);
    }
    role_bytes_add(&later, &device->after_highest);
    next_row(columns);
    transfer_roles(columns, &later);
}

/* The analysis keeps the holders of that point in its rows. */
static void resume_stretch(struct device *device, const struct point *point) {
    device->highest = *point;
    device->highest.holders = (struct holders){0};
    device->has_changes_after_highest = true;
    device->highest_epoch = 1;
    for (size_t id = 0; id < device->row_count; id++) {
        device->rows[id].at_highest = (struct saved){0, 1};
    }
    for (size_t i = 0; i < MAX_HOLDERS && point->holders.held[i] > 0; i++) {
        device_holder(device, point->holders.ids[i])->at_highest.bytes = point->holders.held[i];
    }
}

static void read_timeline(struct columns *columns, const struct analysis *analysis,
                          struct device *device) {
    struct timeline *timeline = &device->timeline;
    next_row(columns);
    timeline->stride = (uint64_t)1 << columns_get(columns, 60);
    size_t last = device->events / timeline->stride;
    require(columns, last < MAX_KEPT_ENTRIES);
    size_t highest = 0;
    for (size_t i = 0;
         i <= last &&
         require_memory(columns, ARRAY_RESERVE(timeline->points, timeline->capacity, i + 1));
         i++) {
        struct point *point = &timeline->points[i];
        transfer_point(columns, analysis, device, point);
        require(columns, point->event / timeline->stride == i);
        highest = max_size(highest, point->bytes);
    }
    next_row(columns);
    transfer_roles(columns, &device->after_highest);
    if (is_sound(columns) &&
        require(columns,
                highest == device->peak && timeline->points[last].event >= device->peak_event)) {
        timeline->count = last;
        resume_stretch(device, &timeline->points[last]);
    }
}

/* ---- Readings ---- */

static bool spans_a_multiple(const struct reading *reading, int bits) {
    return (reading->point.time ^ reading->until) >> bits != 0;
}

static void write_readings(struct columns *columns, const struct analysis *analysis,
                           const struct device *device, size_t entries) {
    const struct readings *readings = &device->readings;
    int bits = 64 - __builtin_clzll(analysis->time / entries | 1);
    size_t count = 0;
    for (size_t i = 0; i < readings->count; i++) {
        count += spans_a_multiple(&readings->items[i], bits);
    }
    next_row(columns);
    columns_put(columns, count);
    struct role_bytes later = {0};
    for (size_t i = 0; i < readings->count; i++) {
        role_bytes_add(&later, &readings->items[i].point.roles);
        if (spans_a_multiple(&readings->items[i], bits)) {
            struct point point = readings->items[i].point;
            point.roles = later;
            later = (struct role_bytes){0};
            transfer_point(columns, analysis, device, &point);
            columns_put(columns, readings->items[i].until);
        }
    }
    role_bytes_add(&later, &readings->later);
    next_row(columns);
    transfer_roles(columns, &later);
}

static void read_readings(struct columns *columns, const struct analysis *analysis,
                          struct device *device) {
    struct readings *readings = &device->readings;
    next_row(columns);
    size_t count = columns_get(columns, MAX_READINGS);
    for (uint64_t time = 0; readings->count < count && is_sound(columns);) {
        struct reading *reading = &readings->items[readings->count++];
        transfer_point(columns, analysis, device, &reading->point);
        AT_MOST(columns, reading->until, analysis->time);
        require(columns, time <= reading->point.time && reading->point.time < reading->until &&
                             readings->last_event <= reading->point.event);
        time = reading->until;
        readings->last_event = reading->point.event;
    }
    next_row(columns);
    transfer_roles(columns, &readings->later);
}

void transfer_history(struct columns *columns, const struct analysis *analysis,
                      struct device *device, size_t entries) {
    if (columns->is_reading) {
        read_steps(columns, analysis, device);
        read_timeline(columns, analysis, device);
        read_readings(columns, analysis, device);
    } else {
        write_steps(columns, analysis, device, entries);
        write_timeline(columns, analysis, device, entries);
        write_readings(columns, analysis, device, entries);
    }
}
