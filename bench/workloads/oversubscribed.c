/* Far more threads than cores, so that a thread often loses its core while it holds a lock. */
#include "support.h"
#include "worker/meter.h"
#include "workloads/workload.h"

#include <errno.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Long enough for each thread to have had several time slices. */
#define DURATION (SECOND / 2)

/* Sizes vary by this much, so that a cache of one exact size is no help. */
enum { SIZE_SPREAD = 5000 };

typedef void operation(const heap *subject, size_t extra_bytes);

typedef struct {
    const heap *subject;
    operation *operate;
    pthread_barrier_t ready;
    _Atomic uint64_t start; /* set by the first thread to run */
} team;

typedef struct {
    team *shared;
    pthread_t thread;
    size_t done;
    uint64_t end;
} member;

/* Each thread checks the clock itself. A separate timing thread would wake late among so many. */
static void *work(void *argument) {
    member *self = argument;
    team *shared = self->shared;
    pthread_barrier_wait(&shared->ready);
    uint64_t last = now();
    atomic_compare_exchange_strong(&shared->start, &(uint64_t){0}, last);
    size_t done = 0;
    for (uint64_t end = shared->start + DURATION; last < end; done++) {
        shared->operate(shared->subject, done % SIZE_SPREAD);
        last = now();
    }
    self->done = done;
    self->end = last;
    return NULL;
}

/* Returns the elapsed time divided by the number of operations of all threads. */
static double time_team(const heap *subject, size_t count, operation *operate) {
    team shared = {.subject = subject, .operate = operate};
    pthread_barrier_init(&shared.ready, NULL, (unsigned)count);
    member *members = scratch_array(count, sizeof *members);
    for (size_t i = 0; i < count; i++) {
        members[i].shared = &shared;
        members[i].thread = start_thread(work, &members[i]);
    }
    double done = 0;
    double elapsed = 0;
    for (size_t i = 0; i < count; i++) {
        pthread_join(members[i].thread, NULL);
        done += (double)members[i].done;
        elapsed = fmax(elapsed, (double)members[i].end - (double)shared.start);
    }
    pthread_barrier_destroy(&shared.ready);
    return elapsed / done;
}

/* ---- Buffers too large for a thread's cache ---- */

static void large_pair(const heap *subject, size_t extra_bytes) {
    heap_free(subject, heap_alloc(subject, MIB + extra_bytes));
}

static void run_large(const heap *subject, const job *request, double *values) {
    values[0] = time_team(subject, request->parameter, large_pair);
}

const workload oversubscribed_large = {
    .run = run_large,
    .metrics = {{"pair_ns", "a pair", UNIT_NANOSECONDS}},
};

/* ---- The profiler's lock, beside a plain mutex ---- */

static void small_op(const heap *subject, size_t extra_bytes) {
    ta_scope *scope = required(ta_scope_begin("op", TA_SCOPE_OP));
    heap_free(subject, heap_alloc(subject, 100 + extra_bytes));
    ta_scope_end(scope);
}

/* Threads wait at this mutex, so they never meet at the profiler's own lock. */
static void small_op_under_mutex(const heap *subject, size_t extra_bytes) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    small_op(subject, extra_bytes);
    pthread_mutex_unlock(&mutex);
}

enum { OP, MUTEX_OP, OVER_MUTEX };

#define PROFILED_METRICS                                                                           \
    {                                                                                              \
        [OP] = {"op_ns", "an op", UNIT_NANOSECONDS},                                               \
        [MUTEX_OP] = {"mutex_op_ns", "under a mutex", UNIT_NANOSECONDS},                           \
        [OVER_MUTEX] = {"over_mutex", "ratio", UNIT_RATIO},                                        \
    }

static void compare_with_mutex(const heap *subject, size_t threads, double *values) {
    values[OP] = time_team(subject, threads, small_op);
    values[MUTEX_OP] = time_team(subject, threads, small_op_under_mutex);
    values[OVER_MUTEX] = values[OP] / values[MUTEX_OP];
}

static void run_profile(const heap *subject, const job *request, double *values) {
    ta_profile *profile = required(ta_profile_begin(NULL));
    compare_with_mutex(subject, request->parameter, values);
    ta_profile_free(profile);
}

const workload oversubscribed_profile = {.run = run_profile, .metrics = PROFILED_METRICS};

/* The file is removed at once, so that no way of ending leaves it behind. */
static ta_profile *begin_with_trace(void) {
    const char *folder = getenv("TMPDIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/tensalloc-XXXXXX", folder && *folder ? folder : "/tmp");
    int file = mkstemp(path);
    if (file < 0) {
        job_fail(STATUS_SKIPPED, "cannot make a temporary file: %s", strerror(errno));
    }
    close(file);
    ta_profile_options options = TA_PROFILE_OPTIONS_INIT;
    options.trace_path = path;
    ta_profile *profile = ta_profile_begin(&options);
    unlink(path);
    return required(profile);
}

static void run_trace(const heap *subject, const job *request, double *values) {
    ta_profile *profile = begin_with_trace();
    compare_with_mutex(subject, request->parameter, values);
    if (ta_profile_trace_status(profile) != TA_OK) {
        job_fail(STATUS_SKIPPED, "%s", ta_error_message());
    }
    ta_profile_free(profile);
}

const workload oversubscribed_trace = {.run = run_trace, .metrics = PROFILED_METRICS};
