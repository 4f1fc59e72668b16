#include "gpu/capture.h"

#include "alloc/error.h"
#include "gpu/event.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

/* A monitor is reused once its capture ends, so a device has as many as it has had captures at
 * once. */
struct monitor {
    CUstream stream;
    struct monitor *next;
};

static struct monitor *monitors[MAX_DEVICES];

/* Guards the lists of monitors. It is held across driver calls, so it cannot be one of the locks
 * that fork takes. A child forked while it is held never waits for it, because the driver is halted
 * there. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

struct capture {
    CUstreamCaptureStatus status;
    cuuint64_t id; /* only if the status is active */
};

static ta_error capture_of(CUstream stream, struct capture *capture) {
    *capture = (struct capture){0};
    return CU(StreamGetCaptureInfo, stream, &capture->status, &capture->id, NULL, NULL, NULL);
}

static struct monitor *add_monitor(const struct device *device) {
    struct monitor *monitor = malloc(sizeof *monitor);
    if (!monitor) {
        return error_out_of_memory(sizeof *monitor, "no room to watch a capture");
    }
    if (CU(StreamCreate, &monitor->stream, CU_STREAM_NON_BLOCKING)) {
        free(monitor);
        return NULL;
    }
    monitor->next = monitors[device->ordinal];
    monitors[device->ordinal] = monitor;
    return monitor;
}

static ta_error join(const struct device *device, CUstream stream, cuuint64_t id) {
    assert(device_is_entered(device));
    struct monitor *spare = NULL;
    for (struct monitor *monitor = monitors[device->ordinal]; monitor; monitor = monitor->next) {
        struct capture seen;
        TRY(capture_of(monitor->stream, &seen));
        if (seen.status == CU_STREAM_CAPTURE_STATUS_NONE) {
            spare = monitor;
        } else if (seen.id == id) {
            return TA_OK;
        }
    }
    spare = spare ? spare : add_monitor(device);
    if (!spare) {
        return ta_error_code();
    }
    /* Waiting for a capturing stream brings the monitor into its capture. CUDA requires every
     * stream in a capture to be joined back before it ends, so the second wait does that at
     * once. */
    TRY(event_wait_for_stream(spare->stream, device, stream));
    return event_wait_for_stream(stream, device, spare->stream);
}

ta_error capture_watch(const struct device *device, CUstream stream, unsigned long long *id) {
    struct capture capture;
    TRY(capture_of(stream, &capture));
    if (capture.status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
        return ta_set_error(TA_ERROR_INVALID_STATE, "the stream's capture has been invalidated");
    }
    *id = capture.id;
    struct device_guard guard;
    TRY(device_enter(device, &guard));
    pthread_mutex_lock(&mutex);
    ta_error error = join(device, stream, capture.id);
    pthread_mutex_unlock(&mutex);
    device_leave(&guard);
    return error;
}

static bool may_be_capturing(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = driver.StreamIsCapturing(stream, &status);
    return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
           driver_check(result, "cuStreamIsCapturing") || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool capture_is_under_way(const struct device *device) {
    assert(device_is_entered(device));
    /* Asking about the legacy stream fails with CAPTURE_IMPLICIT while any blocking stream is
     * capturing, so this one call covers all of those. */
    bool found = may_be_capturing(CU_STREAM_LEGACY);
    pthread_mutex_lock(&mutex);
    for (const struct monitor *monitor = monitors[device->ordinal]; monitor && !found;
         monitor = monitor->next) {
        found = may_be_capturing(monitor->stream);
    }
    pthread_mutex_unlock(&mutex);
    return found;
}
