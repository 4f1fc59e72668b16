/* The profiler: charges each allocation to the op that is running.
 *
 * Allocate through ta_profiled_new(upstream), mark ops with scopes, and put a profile around the
 * part of interest. observed.h adds memory that someone else allocated. docs/figures.md defines the
 * figures, and docs/json.md the JSON report. */
#ifndef TENSALLOC_PROFILER_H
#define TENSALLOC_PROFILER_H

#include <stdint.h>
#include <tensalloc/allocator.h>

/* A wrapper, over an upstream of any kind, whose buffers profiles see. Those already alive when a
 * profile begins count as "(before profile)". During a profile, its out-of-memory message also
 * names the running op and the largest holders.
 *
 * Straight over a pool, it takes no lock of its own while no profile is active. That holds for
 * seven wrappers on one pool. Further ones, and those over other allocators, share one lock. */
TA_API ta_allocator *ta_profiled_new(ta_allocator *upstream);

/* What a scope can say of where it is in the program, besides its name. */
typedef enum ta_label {
    TA_LABEL_NONE = 0,
    TA_LABEL_MODULE = 1,     /* a path in the model, its parts joined by dots */
    TA_LABEL_LINE = 2,       /* "train.py:12" */
    TA_LABEL_PHASE = 3,      /* "forward", "backward" or "optimizer" */
    TA_LABEL_FORWARD_OP = 4, /* for a backward node, the op whose gradient it computes */
    /* "transformers/modeling_gpt2.py:204": the line in a library that the user's line led to */
    TA_LABEL_LIBRARY_LINE = 5,
} ta_label;

/* ---- Profiles ---- */

typedef struct ta_profile ta_profile;

/* For ta_profile_options.flags. */
enum {
    /* Something else follows this process's children, and gives the whole job's verdict. */
    TA_PROFILE_IN_JOB = 1,
    /* Buffers that are alive when the profile begins are left out, and count as unseen memory that
     * was there from the start. This is for a forked child, whose parent counts them. */
    TA_PROFILE_ONLY_NEW = 2,
    /* The trace's events are not timed one by one, which only the export to Perfetto needs. They
     * get the times that a profile without a trace has, which are good to a few milliseconds. */
    TA_PROFILE_UNTIMED = 4,
    /* The events are a record of another process, which tells the op of each buffer but not where
     * ops began and ended. This process is not sampled, and each scope's calls, peak, scratch and
     * retained bytes are reported as unknown. Its times come from ta_profile_set_time.
     * Buffers reported between the two TA_MOMENT_LOADING_* are the record's first state: they have
     * their ops and labels, but are never taken for a leak or for the cause of the peak. */
    TA_PROFILE_IMPORTED = 8,
    /* The profile may overlap others, and each has the figures that it would have alone. This is
     * for a tool that measures code which may begin a profile itself. What these headers say of the
     * active profile holds for each, except that retainers.h deals with only one: that without this
     * flag, or else the newest. */
    TA_PROFILE_ALONGSIDE = 16,
};

typedef struct ta_profile_options {
    size_t struct_size;
    /* A file to stream every event to, or NULL; trace.h reads it. A regular file is replaced, and
     * holds every event even if the process is killed. It is mapped, so nobody may truncate it
     * meanwhile. A forked child writes nothing to it; it may free the profile and begin its own. */
    const char *trace_path;
    int rank;       /* this process's number in a job of several, for the report; or -1 */
    uint64_t flags; /* any of TA_PROFILE_*; others are refused with TA_ERROR_INVALID_ARGUMENT */
    /* The most bytes that the trace's file may have, or 0 for no limit. The oldest events are then
     * overwritten, and their figures kept. If those and the live buffers come to take over a
     * quarter of the limit, the trace stops as on a full disk. A limit below TA_MIN_TRACE_LIMIT, or
     * for a pipe, a device or no trace, is refused with TA_ERROR_INVALID_ARGUMENT. */
    uint64_t trace_limit;
} ta_profile_options;

enum { TA_MIN_TRACE_LIMIT = 64 * 1024 };

/* The defaults: ta_profile_options options = TA_PROFILE_OPTIONS_INIT; */
#define TA_PROFILE_OPTIONS_INIT {sizeof(ta_profile_options), NULL, -1, 0, 0}

/* Starts a profile. One may be active at a time, besides up to three with TA_PROFILE_ALONGSIDE. A
 * further one is refused with TA_ERROR_INVALID_STATE, and a trace that cannot be opened with
 * TA_ERROR_IO. NULL options are the defaults. */
TA_API ta_profile *ta_profile_begin(const ta_profile_options *options);

/* Marks the end of an iteration. Refused once the profile has ended. */
TA_API ta_error ta_profile_step(ta_profile *profile);

/* Gives the time of the events that follow, in nanoseconds from the start. A time before the last
 * is ignored. Refused unless the profile is active and has TA_PROFILE_IMPORTED. */
TA_API ta_error ta_profile_set_time(ta_profile *profile, uint64_t nanoseconds);

/* Why ta_profile_sample is called. */
typedef enum ta_moment {
    /* From a timer. It records nothing if the process's memory is as at the last sample. */
    TA_MOMENT_ANY = 0,
    /* Around the loading of code, such as an import. What the process grows by in
     * between is what "the imports took", and is no leak. Pairs may nest, and overlap on several
     * threads. An end whose beginning the profile did not see counts as TA_MOMENT_ANY. */
    TA_MOMENT_LOADING_BEGINS = 1,
    TA_MOMENT_LOADING_ENDS = 2,
} ta_moment;

/* Samples the process's memory for the active profile, if there is one. The profiler does that by
 * itself only while tracked buffers come and go. Any thread may call it, but no signal handler. An
 * unknown moment counts as TA_MOMENT_ANY. */
TA_API void ta_profile_sample(ta_moment moment);

/* Tells the active profile, if there is one, of memory that it cannot see. The report quotes `what`
 * after "Not seen:", so it is a phrase such as "Polars, which has its own allocator". It is copied
 * and cut at 1,024 bytes, and may not be empty. A repeat counts once, and after 32 distinct texts
 * new ones count as "(other)". */
TA_API ta_error ta_profile_note_unseen(const char *what);

/* Freezes the results. Scopes still open count as ending now, and their handles must still be
 * ended. Does nothing the second time, or with NULL. */
TA_API void ta_profile_end(ta_profile *profile);

/* Ends the profile if need be, and destroys it. NULL does nothing. */
TA_API void ta_profile_free(ta_profile *profile);

/* TA_OK, or why the profile's trace lacks events, with the error set. A write that fails, as on a
 * full disk, stops the trace and nothing else, and gives TA_ERROR_IO here. A profile read from a
 * trace that was cut short or damaged gives TA_ERROR_BAD_FILE. Events that were dropped to keep to
 * a `trace_limit` are no failure: the report's `dropped` tells of those. */
TA_API ta_error ta_profile_trace_status(const ta_profile *profile);

/* The results so far, as UTF-8 that the caller passes to free(); NULL on failure.
 *
 * The table has at most `rows` rows in each list and fits `width` columns, 60 at least; 0 means 20
 * and 100. What was alive at the peak is grouped by the label, or with TA_LABEL_NONE by op. */
TA_API char *ta_profile_table(const ta_profile *profile, size_t rows, size_t width,
                              ta_label group_by);
/* The table in at most `lines` lines; 0 means 40. It opens with the peak, and has the largest rows
 * of the main lists. It is longer only if its warnings, failures and leaks leave no room. */
TA_API char *ta_profile_summary(const ta_profile *profile, size_t lines, size_t width,
                                ta_label group_by);
TA_API char *ta_profile_json(const ta_profile *profile);
TA_API char *ta_profile_csv(const ta_profile *profile);      /* a row for each device and op */
TA_API char *ta_profile_timeline(const ta_profile *profile); /* JSON: live bytes by op over time */

/* ---- Scopes ---- */

/* One execution of an op. */
typedef struct ta_scope ta_scope;

/* The kind decides only who holds a buffer in the list of what was alive at the peak: the
 * outermost op around its allocation or, outside all ops, the innermost user scope. */
typedef enum ta_scope_kind {
    TA_SCOPE_USER = 0,
    TA_SCOPE_OP = 1,
} ta_scope_kind;

/* Opens a scope inside this thread's innermost open one. The name is copied and cut at 1,024
 * bytes; after 16,384 distinct names, new ones count as "(other)".
 *
 * Returns NULL when no profile is active, which is no error, and on failure. Either way the
 * result may be passed to ta_scope_end. */
TA_API ta_scope *ta_scope_begin(const char *name, ta_scope_kind kind);

/* Labels the buffers that are allocated from now on in `scope` and in the scopes inside it, except
 * where one of those has that label too. The text is copied and cut as a name is; after 65,536
 * distinct texts, new ones count as "(other)". Does nothing with NULL, or if the scope's profile
 * has ended. */
TA_API ta_error ta_scope_label(ta_scope *scope, ta_label label, const char *text);

/* Makes this thread work inside `scope`, which must not have been ended yet, until the handle
 * returned is ended. For worker threads. NULL gives NULL. */
TA_API ta_scope *ta_scope_attach(ta_scope *scope);

/* A handle to this thread's innermost scope, to give to workers for ta_scope_attach, or NULL if
 * there is none. Ending it leaves the scope open. */
TA_API ta_scope *ta_scope_current(void);

/* For a worker that cannot be handed its scope, as in another library's OpenMP loop: attaches to
 * the innermost scope of the one thread that is running an op. Returns NULL, rather than guess,
 * if no thread is or several are, and if this thread has a scope open already. */
TA_API ta_scope *ta_scope_attach_running(void);

/* Whether an op of the active profile would hold a buffer that this thread allocated now. */
TA_API bool ta_in_op(void);

/* Freezes the scope's figures and gives up the handle. Scopes may end in any order and on any
 * thread. NULL does nothing. */
TA_API void ta_scope_end(ta_scope *scope);

#endif
