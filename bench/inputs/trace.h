/* A sequence of allocations and frees, packed so that replaying it costs little beside them. */
#ifndef BENCH_INPUTS_TRACE_H
#define BENCH_INPUTS_TRACE_H

#include <stddef.h>
#include <stdint.h>

enum { TRACE_SLOT_BITS = 24 };
#define TRACE_MAX_BUFFERS ((size_t)1 << TRACE_SLOT_BITS)
#define TRACE_MAX_SIZE (UINT64_MAX >> TRACE_SLOT_BITS)

/* Allocates into a slot of the table of live pointers or, with size 0, frees that slot's buffer. */
typedef uint64_t trace_event;

static inline size_t event_size(trace_event event) { return event >> TRACE_SLOT_BITS; }
static inline size_t event_slot(trace_event event) { return event & (TRACE_MAX_BUFFERS - 1); }

/* Ends with every buffer freed, so it can be replayed again and again. */
typedef struct {
    trace_event *events;
    size_t event_count;
    size_t slot_count;
    size_t peak_live_bytes;
} trace;

/* A buffer that lives from `lower` up to, not including, `upper`, which is later. */
typedef struct {
    int64_t lower, upper;
    size_t size; /* from 1 to TRACE_MAX_SIZE */
} lifetime;

/* At equal times frees come first, then the order of `buffers`. Pass `events` to free(). */
trace trace_from_lifetimes(const lifetime *buffers, size_t count);

#endif
