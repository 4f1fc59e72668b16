/* Finds leaks where no steps are marked, in constant space for each origin (see places.h).
 *
 * An origin is judged on its own clock: by what it holds just before each of its allocations. That
 * level also rises while a program loads its data, or fills a cache that it then frees. These are
 * told from a leak by how they end. Loading stops while the program goes on, and a cache is freed
 * while the memory around it stays. docs/leaks.md has the rules. */
#ifndef TRACKING_ANALYSIS_ORIGIN_H
#define TRACKING_ANALYSIS_ORIGIN_H

#include "tracking/analysis/trend.h"

#include <stdint.h>

enum {
    FEWEST_CALLS = 8, /* that make a loop */
    RECENT_RISES = 7,
};

/* How far a device has come. */
struct progress {
    uint64_t allocations;
    uint64_t frees;
    size_t samples; /* of the process while it was busy, which stand in for time */
    size_t live;
    size_t tensors; /* the live bytes that are not from malloc */
};

/* The new heights that a level has reached, each after some buffer on the device was freed. That
 * free shows work between them, which building the layers of a model does not have. */
struct rises {
    size_t height;
    uint64_t frees; /* at the last of them */
    size_t count;
    size_t recent[RECENT_RISES];
};

/* One call may keep several buffers, and nothing marks where it begins. These are the signs of a
 * beginning, from the surest to the weakest. Each holds wherever an earlier one does. */
enum boundary {
    AFTER_ANOTHER_ORIGIN,
    AFTER_SCRATCH, /* for a library such as XLA, which is a single origin for all that it does */
    AT_ANY_ALLOCATION,
    BOUNDARIES,
};

/* A container, such as a list or a vector, moves to a larger buffer ever more rarely as it grows.
 * So its level says little, and it is told by its origin's largest buffer, each of which is kept
 * until a larger one replaces it. Times are in the device's allocations. */
struct container {
    size_t size;
    size_t outgrown_size; /* of the one before, until that is freed */
    size_t moves;         /* in a row */
    uint64_t moved_at;
    uint64_t between_moves; /* the last two */
    uint64_t freed_at;      /* 0 while it is alive */
    size_t samples;         /* at the last move */
};

/* Zero is an origin that has not allocated. */
struct origin_row {
    size_t held;
    size_t buffers;
    uint64_t last_free; /* the device's allocations by then */

    /* The rest describes the allocations since the first, or since origin_restart. */
    size_t step;
    uint64_t last_allocation;
    size_t last_samples;
    size_t last_buffers;
    size_t last_size;
    struct container largest;
    size_t streak; /* allocations of one size in a row, with no free between them */
    struct rises rises[BOUNDARIES];
    struct trend trend;
    struct progress first;
};

/* Notes an allocation, before `held` and `buffers` count it. */
void origin_allocate(struct origin_row *row, size_t bytes, const struct progress *now);
static inline void origin_free(struct origin_row *row, size_t bytes, uint64_t allocations) {
    row->last_free = allocations;
    if (bytes == row->largest.size) {
        row->largest.freed_at = allocations;
    } else if (bytes == row->largest.outgrown_size) {
        row->largest.outgrown_size = 0;
        row->largest.moves++;
    }
}

/* Forgets the allocations so far, since steps have judged them. */
void origin_restart(struct origin_row *row, size_t step);

static inline bool origin_is_loop(const struct origin_row *row) {
    return row->last_allocation != 0 && row->trend.steps + 1 >= FEWEST_CALLS;
}

struct origin_verdict {
    enum finding finding;
    size_t growth; /* these are for one that is growing */
    size_t per_call;
    size_t live;
};

/* `last_loop` is the device's allocations when the latest loop of any origin began. */
struct origin_verdict origin_judge(const struct origin_row *row, const struct progress *now,
                                   uint64_t last_loop);

#endif
