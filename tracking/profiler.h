/* The live profiler: feeds the analysis and the trace from running threads. One lock puts their
 * events in one order, which an exact process-wide peak needs anyway. */
#ifndef TRACKING_PROFILER_H
#define TRACKING_PROFILER_H

#include "alloc/os/lock.h"
#include "tracking/analysis/analysis.h"
#include "tracking/trace/writer.h"

enum { FLAW_BYTES = 1024 };

struct ta_profile {
    struct analysis analysis;
    ta_scope *spare_handles; /* scope.c reuses them while it is active */
    int rank;
    struct trace_writer *trace; /* NULL if it writes none */
    char flaw[FLAW_BYTES];      /* if it was read from a trace: what that lacked, or "" */
};

/* Guards every profile, scope, thread stack and profiled allocator. */
extern struct lock profiler_lock;
/* Written under the lock. A read without it is only a hint. */
extern _Atomic(ta_profile *) active_profile;

static inline ta_profile *profile_now(void) {
    return atomic_load_explicit(&active_profile, memory_order_relaxed);
}

/* Follows each call that the analysis has taken: TRACE(profile, RECORD_FREE, number). */
#define TRACE(profile, record_type, ...)                                                           \
    (UNLIKELY((profile)->trace)                                                                    \
         ? trace_write((profile)->trace,                                                           \
                       (struct record){.type = (record_type), .fields = {__VA_ARGS__}})            \
         : (void)0)

/* profile.c: one that is not active. NULL with the error set. */
ta_profile *profile_new(void);
/* profile.c: sets the error, and returns NULL. */
void *no_memory_for(const char *what);

/* sample.c: shows the process's memory to the active profile; unless `always`, only if that has not
 * just been done. Call it without the lock. */
void sample_process(bool always);
/* sample.c: has samples count the host pool under `wrapper`, with a `change` of 1, until -1. */
void sample_cover(ta_allocator *wrapper, int change);

/* ---- All of these need the lock. ---- */

/* scope.c: this thread's innermost open scope, or NULL. */
struct scope *current_scope(void);
/* scope.c: empties the stacks of every thread, or in a forked child of all but this one. Handles
 * stay valid. */
void scope_stacks_clear(bool forked);

/* scope.c: for a profile that is ending. */
void scope_free_spare_handles(ta_profile *profile);

/* profiled.c: shows the profiled allocators and their live buffers to a new profile. */
bool profiled_join(ta_profile *profile);
void profiled_leave(void);

#endif
