/* One device's figures: who holds its live bytes now, and who held them at its peaks. */
#ifndef TRACKING_ANALYSIS_DEVICE_H
#define TRACKING_ANALYSIS_DEVICE_H

#include "tracking/analysis/coverage.h"
#include "tracking/analysis/device_id.h"
#include "tracking/analysis/failure.h"
#include "tracking/analysis/history.h"
#include "tracking/analysis/lifetimes.h"
#include "tracking/analysis/origin.h"
#include "tracking/analysis/places.h"
#include "tracking/analysis/readings.h"
#include "tracking/analysis/trend.h"

/* A count of bytes as it was at a moment of interest, such as the peak.
 *
 * Copying every count at each new peak would be slow. Instead the device numbers those moments, and
 * calls the number of the latest its epoch. A count is saved when it first changes in an epoch. So
 * one that was not saved in the current epoch still has the value that it had at that moment. */
struct saved {
    size_t bytes;
    uint64_t epoch;
};

static inline size_t level_at(const struct saved *saved, uint64_t epoch, size_t now) {
    return saved->epoch == epoch ? saved->bytes : now;
}

/* The live bytes of one source. */
struct level {
    size_t held;
    struct saved at_peak;
};

/* Each is the highest of any call. */
struct call_figures {
    size_t peak;
    size_t scratch;
    size_t retained;
};

/* One name's figures. */
struct row {
    size_t total;
    struct call_figures any_call;
    struct call_figures outermost; /* of the calls that ran inside no op */
    uint64_t last_counted;         /* the event last added to `total` */

    bool has_held;
    name_id next_holder; /* the rows that have ever held a buffer form a list */
    size_t held;
    struct saved at_peak;
    struct saved at_highest; /* of the timeline's stretch */
};

struct site_row {
    bool has_origin; /* from its first buffer on this device */
    bool has_phase;
    name_id origin;
    uint32_t last_serial;
    size_t held;
    struct saved at_peak;
    struct trend trend;
};

/* The names of the scopes around an allocation, innermost first. */
struct nest {
    name_id *names;
    size_t depth;
    size_t capacity;
};

/* The path of all but its `left_out` innermost names. NO_NAME if there is no memory. */
name_id nest_path(const struct nest *nest, size_t left_out, struct places *places);

struct device {
    struct device *next; /* in the order of reports */
    size_t number;       /* in the order of appearance */
    struct device_id id;
    char name[DEVICE_NAME_SIZE];

    size_t live;
    struct row *rows; /* by name; may be shorter than the names, as `sites` may be */
    size_t row_count;
    name_id first_holder;
    struct site_row *sites;
    size_t site_count;
    struct origin_row *origins;
    size_t origin_count;
    uint64_t last_serial;
    uint64_t frees;
    size_t older_freed; /* the bytes from before the profile that have been freed */

    size_t recent_peak; /* since a follower last set it to `live` */
    size_t peak;
    uint64_t peak_epoch;
    size_t peak_step;
    name_id peak_site;
    struct nest peak_nest;
    uint64_t peak_serial; /* of the buffer that reached it */
    uint64_t peak_event;

    struct steps steps;
    size_t step_peak; /* of the step under way */
    struct nest step_nest;
    uint64_t step_serial; /* of the last buffer before it */

    struct timeline timeline;
    uint64_t events;      /* allocations and frees */
    struct point highest; /* of the stretch under way, without its holders */
    uint64_t highest_epoch;
    struct role_bytes after_highest; /* changes that belong to a point that is still to come */
    bool has_changes_after_highest;

    struct failure failure;
    struct nest failed_nest;

    bool knows_reserved;
    size_t reserved;
    size_t peak_reserved;
    size_t step_peak_reserved;

    /* Entry 0, for tensors, is never updated. A report works it out as the total less the others.
     */
    struct level sources[SOURCES];

    /* The buffers that were alive at the peak and have been freed since. The others are still
     * among the live ones, so a new peak has only to empty this. It has room for as many as were
     * ever alive, so that a free cannot fail. */
    struct lifetimes freed_since_peak;
    struct excerpts excerpts;

    struct readings readings; /* last, since most of it is seldom touched */
};

/* The process as a whole, when something happens on a device. */
struct moment {
    size_t steps; /* that have ended */
    uint64_t time;
    const struct coverage *coverage;
};

/* NULL if there is no memory. */
struct device *device_new(struct device_id id, struct moment now);
void device_destroy(struct device *device);

/* Allocates all that counting a buffer needs, inside `depth` scopes. False if there is no memory.
 */
bool device_make_room(struct device *device, const struct places *places, size_t depth);

/* For a site's first buffer, after device_make_room. False if there is no memory. */
bool device_find_origin(struct device *device, struct places *places, name_id site);

/* Counts a buffer, and gives it its serial. `nest` is NULL for a buffer from before the profile.
 * Such a buffer raises the timeline's first point, and does not count as an event on it. */
void device_add(struct device *device, struct charge *charge, const struct nest *nest,
                struct moment now);
/* `is_scratch` is as in a lifetime. */
void device_remove(struct device *device, const struct charge *charge, bool is_scratch,
                   struct moment now);
/* Ends a live buffer's lifetime under its present description, and begins another. */
void device_split_lifetime(struct device *device, struct charge *charge, size_t steps);
/* For a buffer that is alive, or is being freed. Its `end` is STILL_ALIVE. */
struct lifetime device_lifetime(const struct device *device, const struct charge *charge,
                                bool is_scratch, size_t steps);
void device_set_reserved(struct device *device, size_t bytes);
/* Completes `failure` with the device's figures, and keeps it. False if there is no memory. */
bool device_refuse(struct device *device, const struct places *places, struct failure failure,
                   const struct nest *nest);
void device_end_step(struct device *device, struct places *places, struct moment now);

struct progress device_progress(const struct device *device, const struct coverage *coverage);

/* The row of a name that holds a buffer, which this puts in the list of such rows. */
static inline struct row *device_holder(struct device *device, name_id holder) {
    struct row *row = &device->rows[holder];
    if (UNLIKELY(!row->has_held)) {
        row->has_held = true;
        row->next_holder = device->first_holder;
        device->first_holder = holder;
    }
    return row;
}

/* For a buffer that is still alive. */
static inline bool was_alive_at_peak(const struct device *device, const struct charge *charge) {
    return charge->serial <= device->peak_serial && charge->event <= device->peak_event;
}

/* Its entry in a struct role_bytes, or PLOTTED_ROLES or more if it has none. */
static inline size_t plotted_slot(const struct lifetime *buffer) {
    name_id role = buffer->charge.description.role;
    return role != ROLE_UNKNOWN || buffer->is_temporary ? role : PLOTTED_ROLES;
}

/* Fills in the point for the stretch under way. */
void device_last_point(const struct device *device, struct point *point);
/* The present level, without its roles. */
struct reading device_reading(const struct device *device, struct moment now, uint64_t until);

/* ---- Taking up a stored state, which has the buffers but not the levels ---- */

/* Counts a live buffer with no event, and takes it off `frees`. */
void device_revive(struct device *device, const struct charge *charge);
/* Sets every level at the peak to 0, for the second function to add the peak's buffers to. */
void device_clear_peak(struct device *device);
void device_count_at_peak(struct device *device, const struct charge *charge);

#endif
