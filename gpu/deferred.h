/* Freed buffers that other streams may still be using.
 *
 * Waiting for a stream takes an event recorded on it, and that takes a handle, which we may use
 * only while a caller holds it out to us. So a buffer stays here until each of its users has turned
 * up in some later call, on any GPU allocator. Each time, the reaper stream of the buffer's device
 * is made to wait for that user. A stream that never comes back is covered by synchronising its
 * device, which is left until memory is short or ta_trim asks. */
#ifndef GPU_LIMBO_H
#define GPU_LIMBO_H

#include "gpu/stream_uses.h"

/* Part of the owner's record of a buffer. */
struct limbo_entry {
    const struct device *device;
    void *start;
    size_t size;
    struct users users;
    /* Takes the entry back, with no lock held. Work queued from now on, on the device's reaper
     * stream, follows every user's. If there were unnamed users, every user's work is complete. */
    void (*release)(struct limbo_entry *entry);

    uint64_t serial;
    struct limbo_entry *next;
};

/* Takes an entry whose users include `freeing`. The caller has entered the entry's device. */
void limbo_add(struct limbo_entry *entry, const struct stream *freeing);

/* Takes an entry whose device could not be entered, to wait for every device. No driver call. */
void limbo_add_unordered(struct limbo_entry *entry);

/* Has bit (id % 64) set for each stream that an entry waits for. */
extern _Atomic(uint64_t) limbo_awaited;

/* Whether limbo_meet may have something to do. Cheap enough for a cache hit. */
static inline bool limbo_may_await(unsigned long long id) {
    return atomic_load_explicit(&limbo_awaited, memory_order_relaxed) >> id % 64 & 1;
}

/* Uses a stream that a caller has passed in to release what waits for it. Never blocks. */
void limbo_meet(const struct stream *stream);

/* Enters `home`, describes the stream and meets it. On failure `*stream` is STREAM_UNKNOWN. */
ta_error limbo_meet_handle(const struct device *home, ta_stream handle, struct stream *stream);

/* Synchronises `devices`, and any others that their entries wait for, and releases the entries. A
 * device with a capture under way is left out; false if one of `devices` was. */
bool limbo_settle(device_set devices);

/* Whether the device has entries; whether they hold so much that it is time to settle. */
bool limbo_holds_any(const struct device *device);
bool limbo_is_crowded(const struct device *device);

/* Removes and returns an entry for the memory at `start`, without releasing it; or NULL. */
struct limbo_entry *limbo_withdraw(const void *start);

#endif
