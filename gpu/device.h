/* Devices, and the thread state that driver calls need. */
#ifndef GPU_DEVICE_H
#define GPU_DEVICE_H

#include "gpu/driver.h"

#include <stdint.h>

/* Constant once open, and never closed. */
struct device {
    int ordinal;
    CUdevice handle;
    CUcontext context;             /* the primary one, retained */
    unsigned long long context_id; /* a reset changes it */
    unsigned long long legacy_id;  /* of the legacy stream */
    size_t total_bytes;
    bool has_pools;
    /* Our own streams. The first never waits for a user's, so synchronising it is quick. The second
     * does the waiting for buffers that several streams used, so that none of theirs has to. */
    CUstream immediate_stream;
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
/* The first of a set of open devices, which must not be empty. */
const struct device *device_first_of(device_set set);

/* Opens the device of the calling thread's context or, if it has none, `fallback`. */
ta_error device_current(int fallback, const struct device **device);

/* Opens the device whose primary context this is, and refuses any other context. */
ta_error device_of_context(CUcontext context, const struct device **device);

/* What device_leave restores. */
struct device_guard {
    bool pushed;
    CUstreamCaptureMode mode;
};

/* Makes the device's context current, and lifts the ban that any thread's capture may have put on
 * this thread's calls. Visits nest. After a failure, as once the driver has halted, there is
 * nothing to leave. */
ta_error device_enter(const struct device *device, struct device_guard *guard);
void device_leave(struct device_guard *guard);

#endif
