/* The analysis: turns a sequence of events into the figures of docs/figures.md.
 *
 * It knows nothing of threads, locks or addresses, and reads no clock. The live profiler and the
 * trace reader both feed it, so the same events give the same figures. */
#ifndef TRACKING_ANALYSIS_ANALYSIS_H
#define TRACKING_ANALYSIS_ANALYSIS_H

#include "tracking/analysis/array.h"
#include "tracking/analysis/coverage.h"
#include "tracking/analysis/device.h"
#include "tracking/analysis/searches.h"

#include <tensalloc/tracker.h>

enum { MAX_DEVICES = 256, MAX_NOTES = 32 };
enum { NOTE_OTHER, FIRST_NOTE };
#define NO_BUFFER SIZE_MAX

/* What one scope has allocated on one device, with its nested scopes. */
struct account {
    struct account *next;
    struct device *device; /* NULL until the first allocation */
    ta_usage usage;
};

struct scope {
    struct scope *parent;
    /* The analysis's while it is open, one for each child and buffer, and any of the caller's. */
    size_t references;
    size_t number; /* unique among the open ones */
    bool open;
    bool is_op;
    bool is_outermost; /* it was opened inside no op */
    name_id name;
    struct site site; /* with only its own labels */
    /* These two go with the site's path, and are out of date if the op around it has closed. */
    bool in_op; /* it or a scope around it is an op */
    name_id holder;
    struct account first_account;
    struct scope *next_open; /* which is older */
    struct scope **open_link;
};

struct live_buffer {
    struct device *device; /* NULL if the number is not in use */
    struct scope *scope;   /* NULL outside all scopes, and once the analysis has ended */
    struct charge charge;
};

/* What is known of the process's children. */
enum children {
    CHILDREN_UNKNOWN, /* the trace is from a release that did not look */
    CHILDREN_NONE,
    CHILDREN_UNSEEN,
    CHILDREN_FOLLOWED, /* by something else, if there are any */
    CHILDREN_STATES,
};

/* What came before the stored state that an analysis began from, if it did. */
struct dropped {
    bool is_any;
    uint64_t events;
    size_t steps;
    uint64_t time;
};

struct analysis {
    struct places places;
    struct descriptions descriptions;
    size_t *calls; /* by name */
    size_t calls_capacity;

    struct device *devices;
    struct device *device_by_number[MAX_DEVICES];
    size_t device_count;

    struct scope *open_scopes;  /* newest first */
    struct scope *spare_scopes; /* linked by `next_open` */
    struct numbers scope_numbers;
    struct scope **scope_by_number;
    size_t scope_capacity;

    struct numbers buffer_numbers;
    struct live_buffer *buffers;
    size_t buffer_capacity;

    struct nest nest; /* of the allocation being counted */
    uint64_t events;  /* allocations, frees, and the beginnings and ends of scopes */
    size_t steps;
    uint64_t time;           /* in nanoseconds from the start; it stays 0 if no times are known */
    uint64_t missed;         /* buffers that the live profiler had no memory to count */
    bool is_imported;        /* as TA_PROFILE_IMPORTED says */
    bool has_complete_roles; /* as ta_describe_the_rest says */
    struct coverage coverage;
    enum children children;
    struct names notes; /* of memory that the profile cannot see */
    bool has_other_notes;
    struct searches searches;
    struct dropped dropped;
};

/* A failure is for want of memory, and changes no figure. Destroy it even if init fails. */
bool analysis_init(struct analysis *analysis);
/* Closes the open scopes, and lets go of those of the live buffers. No event may follow. */
void analysis_end(struct analysis *analysis);
void analysis_destroy(struct analysis *analysis);

static inline struct moment analysis_now(const struct analysis *analysis) {
    return (struct moment){analysis->steps, analysis->time, &analysis->coverage};
}

/* Finds or adds a device. NULL on failure, or past MAX_DEVICES. */
struct device *analysis_device(struct analysis *analysis, struct device_id id);

/* ---- Scopes ---- */

/* The innermost open scope among `scope`, which may be NULL, and its ancestors. */
struct scope *scope_or_open_ancestor(struct scope *scope);
/* Who holds what is allocated in an open scope: the outermost open op, or else the scope itself. */
const struct scope *scope_holder(const struct scope *scope);
/* The first of its accounts, or NULL if it has allocated nothing. */
static inline const struct account *scope_accounts(const struct scope *scope) {
    return scope->first_account.device ? &scope->first_account : NULL;
}
static inline void scope_retain(struct scope *scope) { scope->references++; }
/* A reference may outlive its analysis. The memory goes to any that has not ended, or to none. */
void scope_release(struct analysis *analysis, struct scope *scope);

/* `parent` is open or NULL. Retain the result to use it after its close. NULL on failure. */
struct scope *analysis_open(struct analysis *analysis, struct scope *parent, name_id name,
                            ta_scope_kind kind);
void analysis_close(struct analysis *analysis, struct scope *scope);

static inline void scope_label(struct scope *scope, ta_label label, name_id text) {
    scope->site.labels[label - 1] = text;
}

/* Its account on the device, made if need be. NULL on failure. */
struct account *scope_account(struct scope *scope, struct device *device);

/* These go through the open scopes from the oldest, and give NULL after the last. */
struct scope *analysis_oldest_scope(const struct analysis *analysis);
struct scope *analysis_newer_scope(const struct analysis *analysis, const struct scope *scope);

/* Folds one call's usage into its name's row. */
void row_add_call(struct row *row, const struct scope *scope, const ta_usage *usage);

/* ---- Buffers. `scope` is open or NULL. ---- */

/* These return the buffer's number, or NO_BUFFER on failure. An inherited one was alive before
 * the profile. `source` is a ta_source or SOURCE_OTHER. */
size_t analysis_inherit(struct analysis *analysis, struct device *device, size_t bytes,
                        unsigned source);
size_t analysis_allocate(struct analysis *analysis, struct device *device, struct scope *scope,
                         size_t bytes, unsigned source);
void analysis_free(struct analysis *analysis, size_t number);
/* Replaces a live buffer's description. Its ids are those of `analysis->descriptions`. With
 * `from_now_on`, the old one stays for the buffer's life so far. */
void analysis_describe(struct analysis *analysis, size_t number, struct description description,
                       bool from_now_on);
/* Notes a request that ran out of memory. */
bool analysis_refuse(struct analysis *analysis, struct device *device, struct scope *scope,
                     size_t bytes, struct headroom headroom);

/* These go through a device's buffers that are alive now, and those that were at its peak, in no
 * order. `*cursor` starts at 0. They return false after the last. */
bool analysis_next_live(const struct analysis *analysis, const struct device *device,
                        size_t *cursor, struct lifetime *next);
bool analysis_next_at_peak(const struct analysis *analysis, const struct device *device,
                           size_t *cursor, struct lifetime *next);

/* ---- The process ---- */

/* Gives the time of the events that follow. A time before the last is ignored. */
void analysis_set_time(struct analysis *analysis, uint64_t time);
void analysis_step(struct analysis *analysis);
/* `repeats` is as for coverage_add. */
void analysis_sample(struct analysis *analysis, struct sample sample, size_t repeats);
/* Sets `*is_new` to whether the note changes the report. False if there is no memory. */
bool analysis_note_unseen(struct analysis *analysis, struct name_key text, bool *is_new);

static inline bool analysis_has_place(const struct analysis *analysis, struct leak_place place) {
    return place.device < analysis->device_count && place.holder < analysis->places.names.count &&
           place.line < analysis->places.labels.count;
}

/* ---- Taking up a stored state. The numbers are the caller's to keep. ---- */

/* Opens a copy of `known` with no event. NULL if there is no memory. */
struct scope *analysis_reopen(struct analysis *analysis, const struct scope *known);
/* Counts a live buffer with no event. False if there is no memory. */
bool analysis_revive(struct analysis *analysis, size_t number, const struct live_buffer *buffer);
/* Destroys `analysis`, and moves `other` into its place. */
void analysis_replace(struct analysis *analysis, const struct analysis *other);

/* NULL if the host is not among the devices. */
static inline const struct device *analysis_host(const struct analysis *analysis) {
    const struct device *first = analysis->devices;
    return first && first->id.kind == TA_MEMORY_HOST ? first : NULL;
}

#endif
