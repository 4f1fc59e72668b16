/* What is known of a stream that a caller has passed in.
 *
 * A handle is good only during the call that brought it: afterwards its stream may be destroyed,
 * with work still running, and the handle given to a new one. So what we keep is the identity. */
#ifndef GPU_STREAM_H
#define GPU_STREAM_H

#include "gpu/device.h"

#include <tensalloc/allocator.h>

enum stream_state {
    STREAM_ABSENT, /* TA_STREAM_NONE */
    STREAM_RUNNING,
    STREAM_CAPTURING,
    STREAM_LEGACY_BLOCKED, /* the legacy stream, unusable while a blocking stream captures */
    STREAM_UNKNOWN,        /* the driver would not say */
};

struct stream {
    enum stream_state state;
    CUstream handle;
    const struct device *device;
    unsigned long long id; /* never reused; while it captures, the capture's instead */
};

static inline bool is_legacy_handle(ta_stream handle) {
    return !handle || handle == CU_STREAM_LEGACY;
}

/* The caller has entered `home`, whose streams the default handles name. */
ta_error stream_describe(const struct device *default_device, ta_stream handle,
                         struct stream *stream);

/* For a free, which has to go on whatever happens. */
struct stream stream_describe_for_free(const struct device *default_device, ta_stream handle);

/* The identity alone, with the fewest calls and without a visit. False, with no error recorded, if
 * the stream is capturing or the driver fails. */
bool stream_identify(const struct device *default_device, ta_stream handle, unsigned long long *id);

#endif
