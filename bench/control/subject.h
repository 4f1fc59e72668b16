/* The allocators that a run compares, as the controller sees them. */
#ifndef BENCH_CONTROL_SUBJECT_H
#define BENCH_CONTROL_SUBJECT_H

#include "control/options.h"
#include "job.h"

/* Each subject has one role, and each case lists the roles that it runs on. */
typedef enum {
    ROLE_HOST = 1 << 0,    /* the bare pool, or ta_cuda(0) */
    ROLE_TRACKED = 1 << 1, /* a tracker over the pool */
    ROLE_BASE = 1 << 2,    /* ta_jemalloc(), without the pool */
    ROLE_DENSE = 1 << 3,   /* the pool with dense huge pages */
    ROLE_PEER = 1 << 4,    /* another project's allocator */
    ROLE_ADAPTER = 1 << 5, /* the profiled wrapper that frameworks go through */
} role;

typedef struct {
    char *name;
    role role;
    heap_kind heap;
    char *library;       /* a peer's: a path, or a name for the loader to find */
    const char *setting; /* VARIABLE=VALUE for its workers, or NULL */
    answer probe;        /* whether it is there, and what it is */
} subject;

typedef struct {
    subject *items;
    size_t count;
} subject_list;

/* The built-in subjects and the user's, narrowed by --allocators, and not yet probed. Pass the list
 * to subjects_free. Dies on a bad --peer or an unknown name. */
subject_list subjects_choose(const options *given);

void subjects_free(subject_list *subjects);

#endif
