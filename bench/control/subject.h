/* The allocators that a run compares, as the controller sees them. */
#ifndef BENCH_SUBJECT_H
#define BENCH_SUBJECT_H

#include "control/options.h"
#include "job.h"

/* A case names the roles that it has something to say about. */
typedef enum {
    ROLE_HOST = 1 << 0,
    ROLE_TRACKED = 1 << 1,
    ROLE_BASE = 1 << 2,
    ROLE_DENSE = 1 << 3,
    ROLE_PEER = 1 << 4,
    ROLE_ADAPTER = 1 << 5,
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

/* The built-in subjects and the user's, narrowed by --allocators, and not yet probed. */
subject_list subjects_choose(const options *given);

void subjects_free(subject_list *subjects);

#endif
