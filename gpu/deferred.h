/* Freed buffers that other streams may still be using.
 *
 * Waiting for a stream takes an event recorded on it, and that takes a handle, which we may use
 * only while a caller holds it out to us. So a buffer stays here until each of its users has turned
 * up in some later call, on any GPU allocator. Each time, the reaper stream of the buffer's device
 * is made to wait for that user. A stream that never comes back is covered by synchronising its
 * device, which is left until memory is short or ta_trim asks. */
#ifndef GPU_DEFERRED_H
#define GPU_DEFERRED_H

#include "gpu/stream_uses.h"

/* Part of the owner's record of a buffer. */
struct deferred_free {
    const struct device *device;
    void *start;
    size_t size;
    struct stream_uses uses;
    /* Takes the entry back, with no lock held. Work queued from now on, on the device's reaper
     * stream, follows every user's. If there were unnamed users, every user's work is complete. */
    void (*release)(struct deferred_free *entry);

    uint64_t serial;
    struct deferred_free *next;
};

/* Takes an entry whose users include `freeing`. The caller has entered the entry's device. */
void deferred_add(struct deferred_free *entry, const struct stream *freeing);

/* Takes an entry whose device could not be entered, to wait for every device. No driver call. */
void deferred_add_unordered(struct deferred_free *entry);

/* Has bit (id % 64) set for each stream that an entry waits for. */
extern _Atomic(uint64_t) deferred_stream_filter;

/* Whether deferred_process may have something to do. Cheap enough for a cache hit. */
static inline bool deferred_may_wait_for(unsigned long long id) {
    return atomic_load_explicit(&deferred_stream_filter, memory_order_relaxed) >> id % 64 & 1;
}

/* Uses a stream that a caller has passed in to release what waits for it. Never blocks. */
void deferred_process(const struct stream *stream);

/* Enters `home`, describes the stream and meets it. On failure `*stream` is STREAM_UNKNOWN. */
ta_error deferred_process_handle(const struct device *default_device, ta_stream handle,
                                 struct stream *stream);

/* Synchronises `devices`, and any others that their entries wait for, and releases the entries. A
 * device with a capture under way is left out; false if one of `devices` was. */
bool deferred_synchronise(device_set devices);

/* Whether the device has entries; whether they hold so much that it is time to settle. */
bool deferred_any(const struct device *device);
bool deferred_over_limit(const struct device *device);

/* Removes and returns an entry for the memory at `start`, without releasing it; or NULL. */
struct deferred_free *deferred_cancel(const void *start);

#endif
