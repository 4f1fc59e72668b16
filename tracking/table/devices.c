/* The order in which a table gives the devices. */
#include "tracking/table/table.h"

/* A GPU's memory is scarcer than the host's, so each of its bytes weighs this much more. */
enum { GPU_WEIGHT = 64 };

static bool was_used(const struct device_report *device) {
    return device->peak > 0 || device->failed.failure.count > 0 || device->peak_reserved > 0;
}

bool ran_out(const struct device_report *device) {
    return device->failed.failure.count > 0 && !device->failed.went_on;
}

static bool matters_more(const struct device_report *a, const struct device_report *b) {
    if (ran_out(a) != ran_out(b)) {
        return ran_out(a);
    }
    return (double)a->peak * (a->is_gpu ? GPU_WEIGHT : 1) >
           (double)b->peak * (b->is_gpu ? GPU_WEIGHT : 1);
}

const struct device_report *main_device(const struct report *report) {
    const struct device_report *first = NULL;
    for (size_t i = 0; i < report->device_count; i++) {
        const struct device_report *device = &report->devices[i];
        first = was_used(device) && (!first || matters_more(device, first)) ? device : first;
    }
    return first;
}

const struct device_report *next_device(const struct report *report,
                                        const struct device_report *after) {
    const struct device_report *first = main_device(report);
    if (!after) {
        return first;
    }
    size_t next = after == first ? 0 : (size_t)(after - report->devices) + 1;
    for (; next < report->device_count; next++) {
        if (&report->devices[next] != first && was_used(&report->devices[next])) {
            return &report->devices[next];
        }
    }
    return NULL;
}
