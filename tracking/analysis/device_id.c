#include "tracking/analysis/device_id.h"

#include "alloc/device_type.h"

#include <assert.h>
#include <stdio.h>

/* By DLDeviceType. The types that are left out are kinds of host memory. */
static const char *const type_names[] = {
    [0] = "cuda",     [4] = "opencl",   [7] = "vulkan",        [8] = "metal",   [9] = "vpi",
    [10] = "rocm",    [12] = "ext_dev", [13] = "cuda_managed", [14] = "oneapi", [15] = "webgpu",
    [16] = "hexagon", [17] = "maia",    [18] = "trn",
};

struct device_id device_id_of(ta_memory_kind kind, int type, int ordinal) {
    assert((unsigned)kind <= TA_MEMORY_DEVICE);
    if (kind != TA_MEMORY_DEVICE) {
        return (struct device_id){.kind = kind};
    }
    return (struct device_id){kind, type == DL_CUDA ? 0 : type, ordinal};
}

static int compare(int a, int b) { return (a > b) - (a < b); }

int device_id_compare(struct device_id a, struct device_id b) {
    if (a.kind != b.kind) {
        return compare((int)a.kind, (int)b.kind);
    }
    return a.type != b.type ? compare(a.type, b.type) : compare(a.ordinal, b.ordinal);
}

void device_id_name(struct device_id id, char name[DEVICE_NAME_SIZE]) {
    bool is_listed = (unsigned)id.type < sizeof type_names / sizeof *type_names;
    if (id.kind != TA_MEMORY_DEVICE) {
        (void)snprintf(name, DEVICE_NAME_SIZE, "%s", id.kind == TA_MEMORY_HOST ? "cpu" : "pinned");
    } else if (is_listed && type_names[id.type]) {
        (void)snprintf(name, DEVICE_NAME_SIZE, "%s:%d", type_names[id.type], id.ordinal);
    } else {
        (void)snprintf(name, DEVICE_NAME_SIZE, "device%d:%d", id.type, id.ordinal);
    }
}
