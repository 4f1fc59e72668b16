/* The part of the DLPack ABI that we use. The names differ from the official header's, so that
 * tests/frameworks/programs/dlpack_layout.c can include both and compare the layouts. */
#ifndef ALLOC_TENSOR_DLPACK_H
#define ALLOC_TENSOR_DLPACK_H

#include "alloc/device_type.h"

#include <stdint.h>

enum { DL_MAJOR_VERSION = 1, DL_MINOR_VERSION = 1 };
enum { DL_READ_ONLY = 1 << 0 };

enum {
    DL_INT = 0,
    DL_UINT = 1,
    DL_FLOAT = 2,
    DL_BFLOAT = 4,
    DL_COMPLEX = 5,
    DL_BOOL = 6,
    DL_FLOAT8_E4M3FN = 10,
    DL_FLOAT8_E5M2 = 12,
};

struct dl_dtype {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
};

struct dl_device {
    int32_t device_type;
    int32_t device_id;
};

struct dl_tensor {
    void *data;
    struct dl_device device;
    int32_t ndim;
    struct dl_dtype dtype;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL for dense and row-major */
    uint64_t byte_offset;
};

struct dl_legacy {
    struct dl_tensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(struct dl_legacy *self); /* may be NULL */
};

struct dl_version {
    uint32_t major;
    uint32_t minor;
};

/* DLPack keeps the first three fields in every version, so a tensor of an unknown one can still be
 * deleted. */
struct dl_versioned {
    struct dl_version version;
    void *manager_ctx;
    void (*deleter)(struct dl_versioned *self); /* may be NULL */
    uint64_t flags;
    struct dl_tensor dl_tensor;
};

#endif
