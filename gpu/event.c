#include "gpu/event.h"

static ta_error record_new_event(CUstream stream, CUevent *event) {
    TRY(CU(EventCreate, event, CU_EVENT_DISABLE_TIMING));
    ta_error error = CU(EventRecord, *event, stream);
    if (error) {
        (void)driver.EventDestroy(*event);
    }
    return error;
}

ta_error stream_mark(const struct device *device, CUstream stream, CUevent *event) {
    /* An event can be recorded only in the context that made it. */
    struct visit visit;
    TRY(device_enter(device, &visit));
    ta_error error = record_new_event(stream, event);
    device_leave(&visit);
    return error;
}

ta_error stream_await(CUstream waiter, const struct device *device, CUstream stream) {
    CUevent event = NULL;
    TRY(stream_mark(device, stream, &event));
    ta_error error = CU(StreamWaitEvent, waiter, event, 0);
    (void)driver.EventDestroy(event); /* the wait keeps what it needs */
    return error;
}
