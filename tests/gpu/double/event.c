/* Events: snapshots of a stream's clock. */
#include "tests/gpu/double/model.h"

enum { MAX_EVENTS = 1 << 14 };

struct CUevent_st {
    CUcontext context; /* NULL while the handle is dead */
    struct clock clock;
    unsigned long long capture; /* the id of the capture that it was recorded in, or 0 */
};

static struct CUevent_st events[MAX_EVENTS];

static CUresult check_event(CUevent event) {
    REQUIRE((uintptr_t)event - (uintptr_t)events < sizeof events && event->context,
            "%p is a dead event handle", (void *)event);
    return CUDA_SUCCESS;
}

void destroy_events_of(CUcontext context) {
    for (size_t i = 0; i < MAX_EVENTS; i++) {
        if (events[i].context == context) {
            events[i].context = NULL;
            resources.events--;
        }
    }
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
    (void)Flags;
    ENTER();
    CUcontext context = NULL;
    TRY(current_context(&context));
    REQUIRE(resources.events < MAX_EVENTS, "more than %d events are alive", MAX_EVENTS);
    CUevent event = events;
    while (event->context) {
        event++;
    }
    *event = (struct CUevent_st){.context = context};
    resources.events++;
    *phEvent = event;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
    ENTER();
    TRY(check_event(hEvent));
    hEvent->context = NULL;
    resources.events--;
    return CUDA_SUCCESS;
}

/* Recording or waiting adds no node to a graph, so it needs no joining. */
static CUresult find_for_event(CUstream handle, struct stream **stream) {
    TRY(stream_find(handle, stream));
    return (*stream)->into ? CUDA_SUCCESS : stream_advance(handle, stream);
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
    ENTER();
    struct stream *stream = NULL;
    TRY(check_event(hEvent));
    TRY(find_for_event(hStream, &stream));
    REQUIRE(stream->context == hEvent->context, "the event and the stream differ in context");
    hEvent->clock = stream->into ? stream->captured : stream->clock;
    hEvent->capture = stream->into ? stream->into->id : 0;
    return CUDA_SUCCESS;
}

static CUresult join_capture(struct stream *stream, CUevent event) {
    for (size_t lane = 0; lane < MAX_LANES && !stream->into; lane++) {
        if (streams[lane].into && streams[lane].into->id == event->capture) {
            stream->into = streams[lane].into;
            stream->captured = (struct clock){0};
        }
    }
    REQUIRE(stream->into && stream->into->id == event->capture,
            "waits for an event of another capture");
    clock_join(&stream->captured, &event->clock);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
    ENTER();
    struct stream *stream = NULL;
    REQUIRE(Flags == 0, "flags are not modelled");
    TRY(check_event(hEvent));
    TRY(find_for_event(hStream, &stream));
    if (hEvent->capture) {
        return join_capture(stream, hEvent);
    }
    REQUIRE(!stream->into, "a capturing stream waits for an event outside its capture");
    clock_join(&stream->clock, &hEvent->clock);
    return CUDA_SUCCESS;
}

static CUresult check_observable(CUevent event) {
    TRY(check_event(event));
    REQUIRE(!event->capture, "waits for a captured event");
    return check_unsafe_call();
}

CUresult cuEventQuery(CUevent hEvent) {
    ENTER();
    TRY(check_observable(hEvent));
    return is_complete(&hEvent->clock) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent hEvent) {
    ENTER();
    TRY(check_observable(hEvent));
    force(&hEvent->clock);
    return CUDA_SUCCESS;
}
