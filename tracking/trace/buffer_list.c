/* A trace as a list of buffers with their lifetimes, in MiniMalloc's CSV format. */
#include "alloc/error.h"
#include "tracking/report/text.h"
#include "tracking/trace/replay.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <tensalloc/trace.h>

struct birth {
    uint64_t id;
    uint64_t time;
    bool is_mapped; /* and so left out, because no allocator would be asked for it */
};

struct lister {
    FILE *out;
    const char *device_name;
    const struct device *device;
    struct birth *births; /* by buffer number */
    size_t capacity;
    uint64_t buffers;
    uint64_t time; /* counts allocations and frees, which is all that a replay needs */
};

static void write_row(struct lister *lister, size_t buffer, size_t bytes) {
    const struct birth *birth = &lister->births[buffer];
    if (birth->is_mapped) {
        return;
    }
    (void)fprintf(lister->out, "%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%zu\n", birth->id, birth->time,
                  lister->time, bytes);
}

static bool refuse_device(const struct lister *lister, const struct analysis *analysis) {
    char list[512];
    struct text names = text_in(list, sizeof list);
    for (const struct device *device = analysis->devices; device; device = device->next) {
        text_printf(&names, "%s%s", device == analysis->devices ? "" : ", ", device->name);
    }
    ta_set_error(TA_ERROR_INVALID_ARGUMENT, "the trace has no device '%.64s'; it has %s",
                 lister->device_name, analysis->devices ? list : "none");
    return false;
}

static bool list_event(void *context, const ta_profile *profile, const struct event *event) {
    struct lister *lister = context;
    const struct analysis *analysis = &profile->analysis;
    if (event->type == RECORD_DEVICE) {
        if (strcmp(event->device->name, lister->device_name) == 0) {
            lister->device = event->device;
            (void)fputs("id,lower,upper,size\n", lister->out);
        }
    } else if (event->type == RECORD_END) {
        if (!lister->device) {
            return refuse_device(lister, analysis);
        }
        for (size_t i = 0; i < analysis->buffer_numbers.count; i++) {
            if (analysis->buffers[i].device == lister->device) {
                write_row(lister, i, analysis->buffers[i].charge.bytes);
            }
        }
    } else if (event->type == RECORD_FREE && event->device == lister->device) {
        write_row(lister, event->buffer, event->bytes);
        lister->time++;
    } else if ((event->type == RECORD_ALLOCATE || event->type == RECORD_INHERIT) &&
               event->device == lister->device) {
        if (!ARRAY_RESERVE(lister->births, lister->capacity, event->buffer + 1)) {
            return no_memory_for("the buffer list");
        }
        bool is_mapped = analysis->buffers[event->buffer].charge.source == TA_SOURCE_MAPPED;
        lister->births[event->buffer] =
            (struct birth){lister->buffers++, lister->time++, is_mapped};
    }
    return !ferror(lister->out) || flush_export(lister->out) == TA_OK;
}

ta_error ta_trace_write_buffer_list(const char *path, const char *device, FILE *out) {
    if (!path || !out) {
        return error_null_argument(__func__, path ? "out" : "path");
    }
    struct lister lister = {.out = out, .device_name = device ? device : "cpu"};
    ta_profile *profile = trace_replay(path, list_event, &lister);
    ta_error error = profile ? flush_export(out) : ta_error_code();
    ta_profile_free(profile);
    free(lister.births);
    return error;
}
