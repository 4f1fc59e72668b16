/* Samples of what the kernel says of the process. They show the memory that no producer reports. */
#ifndef TRACKING_SAMPLE_H
#define TRACKING_SAMPLE_H

#include "tracking/profiler.h"

/* Shows the process's memory to the active profile. Unless `always`, it does nothing if the last
 * sample is recent. Call it without the profiler's lock. It calls no allocator of the user's. */
void sample_process(bool always);

/* An entry in the list of allocators whose memory a sample counts as held. */
struct sampled_allocator {
    struct sampled_allocator *next;
    ta_allocator *layer; /* a host pool, a group of them, or jemalloc; NULL if not in the list */
};

/* These need the lock. From the first to the second, samples count the outermost pool under
 * `allocator`, or else jemalloc if that is its base. The allocator must live for that long. */
void sample_add_allocator(struct sampled_allocator *entry, ta_allocator *allocator);
void sample_remove_allocator(struct sampled_allocator *entry);

/* Needs the lock. Counts observed host buffers as held too, since some allocator holds them;
 * without that, they would hide as much of the pools' idle memory. `change` wraps around to
 * subtract. */
void sample_change_foreign_bytes(size_t change);

#endif
