#include "gpu/event.h"

static ta_error create_and_record(CUstream stream, CUevent *event) {
    TRY(CU(EventCreate, event, CU_EVENT_DISABLE_TIMING));
    ta_error error = CU(EventRecord, *event, stream);
    if (error) {
        (void)driver.EventDestroy(*event);
    }
    return error;
}

ta_error event_record_new(const struct device *device, CUstream stream, CUevent *event) {
    /* An event can be recorded only in the context that made it. */
    struct device_guard guard;
    TRY(device_enter(device, &guard));
    ta_error error = create_and_record(stream, event);
    device_leave(&guard);
    return error;
}

ta_error event_wait_for_stream(CUstream waiter, const struct device *device, CUstream stream) {
    CUevent event = NULL;
    TRY(event_record_new(device, stream, &event));
    ta_error error = CU(StreamWaitEvent, waiter, event, 0);
    /* CUDA lets an event be destroyed while a stream still waits for it. */
    (void)driver.EventDestroy(event);
    return error;
}
