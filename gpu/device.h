/* Devices, and the thread state that driver calls need.
 *
 * A device is opened at its first use and never closed, so a pointer to one stays valid. Any thread
 * may call, with no lock of locks.h held if the call can reach the driver. A call that returns an
 * error has also recorded it as the thread's error. */
#ifndef GPU_DEVICE_H
#define GPU_DEVICE_H

#include "gpu/driver.h"

#include <stdint.h>

/* It does not change once the device is open, so reading it needs no lock. */
struct device {
    int ordinal;
    CUdevice handle;
    CUcontext context;             /* the primary one, retained */
    unsigned long long context_id; /* a reset changes it */
    unsigned long long legacy_id;  /* of the legacy stream */
    size_t total_bytes;
    bool has_pools;
    /* Our stream for calls that come without one. It never waits for a user's stream, so
     * synchronising it is quick. */
    CUstream immediate_stream;
    /* Our stream for deferred frees. It waits for each stream that used the buffer, so that none of
     * the user's streams has to wait for another. */
    CUstream deferred_stream;
};

/* A bit for each ordinal. */
typedef uint64_t device_set;

static inline device_set device_bit(const struct device *device) {
    return (device_set)1 << device->ordinal;
}

/* Loads the driver, and refuses an ordinal that names no device. */
static inline ta_error device_check_ordinal(int ordinal) {
    TRY(driver_load());
    if (ordinal < 0 || ordinal >= MAX_DEVICES || ordinal >= driver.device_count) {
        ta_set_error(TA_ERROR_INVALID_ARGUMENT, "no CUDA device %d: the count is %d", ordinal,
                     driver.device_count);
        return TA_ERROR_INVALID_ARGUMENT;
    }
    return TA_OK;
}

/* Loads the driver and retains the device's primary context, the first time. */
ta_error device_open(int ordinal, const struct device **device);

device_set devices_opened(void);
/* The device with the lowest ordinal in a set of open devices, which must not be empty. */
const struct device *device_first_of(device_set set);

/* Opens the device of the calling thread's context or, if it has none, `fallback`. */
ta_error device_current(int fallback, const struct device **device);

/* Opens the device whose primary context this is, and refuses any other context. */
ta_error device_of_context(CUcontext context, const struct device **device);

/* The thread state that device_enter changed, and that device_leave restores. */
struct device_guard {
    bool pushed;
    CUstreamCaptureMode mode;
    const struct device *outer; /* for device_is_entered */
};

/* Prepares this thread for driver calls on the device. It makes the device's context current, and
 * sets the thread's capture mode to relaxed, because in the other modes a capture on any thread can
 * forbid our calls.
 *
 * Pairs of device_enter and device_leave may nest. device_enter fails once the driver has halted.
 * After any failure, do not call device_leave. */
ta_error device_enter(const struct device *device, struct device_guard *guard);
void device_leave(struct device_guard *guard);

#ifndef NDEBUG
/* For assertions: whether this thread's innermost device_enter was for `device`. */
bool device_is_entered(const struct device *device);
#endif

#endif
