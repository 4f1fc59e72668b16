#include "gpu/deferred.h"

#include "gpu/capture.h"
#include "gpu/event.h"
#include "gpu/locks.h"

/* Crowded is this many entries of a device, which bounds the searches here, or this share of its
 * memory. */
enum { CROWDED_ENTRIES = 1024, CROWDED_SHARE = 8 };

_Atomic(uint64_t) limbo_awaited;

static struct lock *const lock = &gpu_locks[LOCK_OF_LIMBO].lock;
static struct limbo_entry *entries;
/* The lock is dropped for driver calls. These cover only entries that were here before them, which
 * is what a serial number tells. */
static uint64_t next_serial;
static struct {
    atomic_size_t entries, bytes;
} held[MAX_DEVICES];

static uint64_t awaited_bits(const struct limbo_entry *entry) {
    uint64_t bits = 0;
    for (unsigned i = 0; i < entry->users.count; i++) {
        bits |= (uint64_t)1 << entry->users.ids[i] % 64;
    }
    return bits;
}

static struct limbo_entry *unlink_entry(struct limbo_entry **link) {
    struct limbo_entry *entry = *link;
    *link = entry->next;
    held[entry->device->ordinal].entries--;
    held[entry->device->ordinal].bytes -= entry->size;
    return entry;
}

/* What has been waited for, on behalf of the entries older than `serial`. */
struct progress {
    uint64_t serial;
    device_set synchronised;
    device_set reapers; /* that now wait for the stream below */
    unsigned long long stream_id;
};

static device_set devices_involved(const struct limbo_entry *entry) {
    return entry->users.devices | device_bit(entry->device);
}

/* Applies the progress to an entry, and tells whether it has nothing more to wait for. */
static bool advance(struct limbo_entry *entry, const struct progress *progress) {
    if (entry->serial >= progress->serial) {
        return false;
    }
    if (progress->reapers & device_bit(entry->device)) {
        users_remove(&entry->users, progress->stream_id);
    }
    return users_are_none(&entry->users) || !(devices_involved(entry) & ~progress->synchronised);
}

static void release_after(const struct progress *progress) {
    struct limbo_entry *finished = NULL;
    uint64_t awaited = 0;
    lock_acquire(lock);
    for (struct limbo_entry **link = &entries; *link;) {
        if (advance(*link, progress)) {
            struct limbo_entry *entry = unlink_entry(link);
            entry->next = finished;
            finished = entry;
        } else {
            awaited |= awaited_bits(*link);
            link = &(*link)->next;
        }
    }
    limbo_awaited = awaited;
    lock_release(lock);
    while (finished) {
        struct limbo_entry *entry = finished;
        finished = entry->next;
        entry->release(entry);
    }
}

static ta_error make_reaper_wait(const struct device *device, const struct stream *stream) {
    struct visit visit;
    TRY(device_enter(device, &visit));
    ta_error error = stream_await(device->reaper_stream, stream->device, stream->handle);
    device_leave(&visit);
    return error;
}

void limbo_meet(const struct stream *stream) {
    if (stream->state != STREAM_RUNNING || !limbo_may_await(stream->id)) {
        return;
    }
    device_set waiting = 0;
    lock_acquire(lock);
    struct progress progress = {.serial = next_serial, .stream_id = stream->id};
    for (const struct limbo_entry *entry = entries; entry; entry = entry->next) {
        waiting |= users_include(&entry->users, stream->id) ? device_bit(entry->device) : 0;
    }
    lock_release(lock);
    for (; waiting; waiting &= waiting - 1) {
        const struct device *device = device_first_of(waiting);
        progress.reapers |= make_reaper_wait(device, stream) ? 0 : device_bit(device);
    }
    if (progress.reapers) {
        release_after(&progress);
    }
}

ta_error limbo_meet_handle(const struct device *home, ta_stream handle, struct stream *stream) {
    struct visit visit;
    ta_error error = device_enter(home, &visit);
    if (!error) {
        error = stream_describe(home, handle, stream);
        device_leave(&visit);
    }
    if (error) {
        *stream = (struct stream){.state = STREAM_UNKNOWN, .device = home};
    }
    limbo_meet(stream);
    return error;
}

void limbo_add(struct limbo_entry *entry, const struct stream *freeing) {
    const struct device *device = entry->device;
    if (entry->users.unnamed) {
        entry->users.count = 0; /* the synchronisation that it needs covers these too */
    }
    bool awaits_legacy = users_include(&entry->users, device->legacy_id);
    lock_acquire(lock);
    entry->serial = next_serial++;
    entry->next = entries;
    entries = entry;
    held[device->ordinal].entries++;
    held[device->ordinal].bytes += entry->size;
    limbo_awaited |= awaited_bits(entry);
    lock_release(lock);
    limbo_meet(freeing);
    /* This is the one handle that is always good. */
    struct stream legacy;
    if (awaits_legacy && !stream_describe(device, CU_STREAM_LEGACY, &legacy)) {
        limbo_meet(&legacy);
    }
}

void limbo_add_unordered(struct limbo_entry *entry) {
    if (driver_has_halted()) {
        entry->release(entry); /* which cannot enter the device either, and only forgets it */
        return;
    }
    struct stream unknown = {.state = STREAM_UNKNOWN, .device = entry->device};
    users_add(&entry->users, &unknown);
    limbo_add(entry, &unknown);
}

static bool synchronise(const struct device *device) {
    struct visit visit;
    if (device_enter(device, &visit)) {
        return false;
    }
    bool done =
        !capture_is_under_way(device) && !driver_check(driver.CtxSynchronize(), "cuCtxSynchronize");
    device_leave(&visit);
    return done;
}

bool limbo_settle(device_set devices) {
    device_set needed = devices;
    lock_acquire(lock);
    struct progress progress = {.serial = next_serial};
    for (const struct limbo_entry *entry = entries; entry; entry = entry->next) {
        needed |= device_bit(entry->device) & devices ? entry->users.devices : 0;
    }
    lock_release(lock);
    for (; needed; needed &= needed - 1) {
        const struct device *device = device_first_of(needed);
        progress.synchronised |= synchronise(device) ? device_bit(device) : 0;
    }
    release_after(&progress);
    return !(devices & ~progress.synchronised);
}

bool limbo_holds_any(const struct device *device) { return held[device->ordinal].entries > 0; }

bool limbo_is_crowded(const struct device *device) {
    return held[device->ordinal].entries >= CROWDED_ENTRIES ||
           held[device->ordinal].bytes > device->total_bytes / CROWDED_SHARE;
}

struct limbo_entry *limbo_withdraw(const void *start) {
    lock_acquire(lock);
    struct limbo_entry **link = &entries;
    while (*link && (*link)->start != start) {
        link = &(*link)->next;
    }
    struct limbo_entry *entry = *link ? unlink_entry(link) : NULL;
    lock_release(lock);
    return entry;
}
