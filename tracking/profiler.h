/* What all parts of the live profiler share: the active profiles, and the one lock. The lock puts
 * the events of all threads in one order, which an exact process-wide peak needs anyway. */
#ifndef TRACKING_PROFILER_H
#define TRACKING_PROFILER_H

#include "alloc/os/lock.h"
#include "tracking/analysis/analysis.h"
#include "tracking/buffer_numbers.h"
#include "tracking/children.h"
#include "tracking/descriptor.h"
#include "tracking/mapped_probe.h"
#include "tracking/trace/writer.h"

#include <assert.h>

enum { FLAW_BYTES = 1024 };

/* What sample.c keeps for the active profile. */
struct sampler {
    size_t loading_depth;
    size_t left_out;  /* as in a sample */
    size_t next_peak; /* the lowest peak of the host that is worth another sample */
    size_t host_live; /* at the last sample */
    size_t repeats;
    double busy_time;         /* the process's CPU seconds when it last counted as busy */
    struct descriptor status; /* /proc/self/status */
    struct child_watch children;
    struct mapped_probe mapped;
};

/* What clock.h keeps for it. */
struct clock {
    uint64_t start;
    uint64_t tick; /* the coarse clock, when it was last looked at */
    bool times_each_event;
};

struct ta_profile {
    struct analysis analysis;
    ta_profile *next_active;
    size_t column; /* its place among a buffer's numbers and a handle's scopes, while active */
    int rank;
    uint64_t flags;
    struct sampler sampler;
    struct clock clock;
    struct trace_writer *trace; /* NULL if it writes none */
    char flaw[FLAW_BYTES];      /* if it was read from a trace: what that lacked, or "" */
};

/* ---- The lock ---- */

/* Guards every profile, scope, thread stack and producer. Take it with profiler_enter. */
extern struct lock profiler_lock;

/* The os_thread_id of the thread that holds the lock, or 0. The profiler calls malloc with the lock
 * held, and a replacement of malloc may report that very buffer to the profiler. This is how such a
 * call knows that it must not wait for the lock. */
extern _Atomic uintptr_t profiler_holder;

/* For a lock that alloc/wrappers/core.h takes and drops on the profiler's behalf. */
static inline void profiler_set_holder(uintptr_t thread) {
    atomic_store_explicit(&profiler_holder, thread, memory_order_relaxed);
}

/* Whether this thread holds the lock. Only this thread ever stores its own id, so the answer is
 * exact without any ordering. */
static inline bool profiler_is_entered(void) {
    return atomic_load_explicit(&profiler_holder, memory_order_relaxed) == os_thread_id();
}

static inline void profiler_enter(void) {
    assert(!profiler_is_entered());
    lock_acquire(&profiler_lock);
    profiler_set_holder(os_thread_id());
}

static inline void profiler_leave(void) {
    assert(profiler_is_entered());
    profiler_set_holder(0);
    lock_release(&profiler_lock);
}

/* ---- The active profiles ---- */

/* The first of them: the one without TA_PROFILE_ALONGSIDE, or else the newest. Written under the
 * lock. A read without the lock is only a hint. */
extern _Atomic(ta_profile *) active_profile;

static inline ta_profile *profile_now(void) {
    return atomic_load_explicit(&active_profile, memory_order_relaxed);
}

/* This and the next need the lock. */
#define FOR_EACH_ACTIVE(profile)                                                                   \
    for (ta_profile * (profile) = profile_now(); (profile); (profile) = (profile)->next_active)

static inline bool profile_is_active(const ta_profile *profile) {
    const ta_profile *active = profile_now();
    while (active && active != profile) {
        active = active->next_active;
    }
    return active != NULL;
}

/* Writes an event to the trace, if there is one. It must follow every call that has changed the
 * analysis, under the same hold of the lock: TRACE(profile, RECORD_FREE, number). */
#define TRACE(profile, record_type, ...)                                                           \
    (UNLIKELY((profile)->trace)                                                                    \
         ? trace_write((profile)->trace,                                                           \
                       &(struct record){.type = (record_type), .fields = {__VA_ARGS__}})           \
         : (void)0)

/* Records that there is no memory for `what`, and returns NULL. */
void *no_memory_for(const char *what);

#endif
