/* Tensor buffers to and from DLPack. */
#include "alloc/tensor/dlpack.h"

#include "alloc/error.h"
#include "alloc/tensor/buffer.h"
#include "alloc/tensor/dtype.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Exporting ---- */

/* Each consumer gets its own shape and strides, since nothing forbids it to write to them. */
struct exported {
    union {
        struct dl_versioned versioned;
        struct dl_legacy legacy;
    };
    int64_t shape_and_strides[];
};

static void delete_versioned(struct dl_versioned *self) {
    ta_buffer_release(self->manager_ctx);
    free(self);
}

static void delete_legacy(struct dl_legacy *self) {
    ta_buffer_release(self->manager_ctx);
    free(self);
}

static struct dl_device device_of(const ta_buffer_info *info) {
    return (struct dl_device){info->device_type, info->kind == TA_MEMORY_DEVICE ? info->device : 0};
}

static struct exported *begin_export(const ta_buffer *buffer, struct dl_tensor *tensor) {
    if (!buffer) {
        error_null_argument("cannot export to DLPack", "buffer");
        return NULL;
    }
    const ta_buffer_info *info = &buffer->info;
    size_t size = sizeof(struct exported) + 2 * info->rank * sizeof(int64_t);
    struct exported *exported = malloc(size);
    if (!exported) {
        return error_out_of_memory(size, "no room for a DLPack tensor");
    }
    *tensor = (struct dl_tensor){
        .data = info->data,
        .device = device_of(info),
        .ndim = (int32_t)info->rank,
        .dtype = dtype_to_dlpack(info->dtype),
        .shape = exported->shape_and_strides,
        .strides = exported->shape_and_strides + info->rank,
    };
    int64_t stride = 1;
    for (size_t axis = info->rank; axis-- > 0;) {
        tensor->shape[axis] = info->shape[axis];
        tensor->strides[axis] = stride;
        stride *= info->shape[axis];
    }
    return exported;
}

struct DLManagedTensorVersioned *ta_buffer_to_dlpack(ta_buffer *buffer) {
    struct dl_tensor tensor;
    struct exported *exported = begin_export(buffer, &tensor);
    if (exported) {
        exported->versioned = (struct dl_versioned){
            .version = {DL_MAJOR_VERSION, DL_MINOR_VERSION},
            .manager_ctx = ta_buffer_retain(buffer),
            .deleter = delete_versioned,
            .flags = buffer->info.read_only ? DL_READ_ONLY : 0,
            .dl_tensor = tensor,
        };
    }
    return (struct DLManagedTensorVersioned *)exported;
}

struct DLManagedTensor *ta_buffer_to_dlpack_legacy(ta_buffer *buffer) {
    if (buffer && buffer->info.read_only) {
        ta_set_error(TA_ERROR_UNSUPPORTED,
                     "the buffer is read-only, which a legacy DLPack tensor cannot say");
        return NULL;
    }
    struct dl_tensor tensor;
    struct exported *exported = begin_export(buffer, &tensor);
    if (exported) {
        exported->legacy = (struct dl_legacy){tensor, ta_buffer_retain(buffer), delete_legacy};
    }
    return (struct DLManagedTensor *)exported;
}

/* ---- Importing ---- */

static void call_versioned_deleter(void *data, size_t len, void *arg) {
    (void)data, (void)len;
    struct dl_versioned *managed = arg;
    if (managed->deleter) {
        managed->deleter(managed);
    }
}

static void call_legacy_deleter(void *data, size_t len, void *arg) {
    (void)data, (void)len;
    struct dl_legacy *managed = arg;
    if (managed->deleter) {
        managed->deleter(managed);
    }
}

/* A buffer has no offset, so the tensor's is added to its pointer. That is right only where the
 * pointer is an address. On OpenCL, Vulkan, Metal and others it is an opaque handle. */
static ta_error read_device(struct dl_device device, ta_buffer_info *info) {
    info->device = -1;
    info->device_type = device.device_type;
    switch (device.device_type) {
    case DL_CPU:
        info->kind = TA_MEMORY_HOST;
        return TA_OK;
    case DL_CUDA_HOST:
    case DL_ROCM_HOST:
        info->kind = TA_MEMORY_PINNED;
        return TA_OK;
    case DL_CUDA:
    case DL_ROCM:
    case DL_ONEAPI:
        info->kind = TA_MEMORY_DEVICE;
        info->device = device.device_id;
        return TA_OK;
    default:
        return ta_set_error(TA_ERROR_UNSUPPORTED,
                            "DLPack device type %d is not the CPU, CUDA, ROCm or oneAPI",
                            device.device_type);
    }
}

static ta_error read_tensor(const struct dl_tensor *tensor, ta_buffer_info *info) {
    if (tensor->ndim < 0) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "the DLPack tensor has rank %d",
                            tensor->ndim);
    }
    info->dtype = dtype_from_dlpack(tensor->dtype);
    if (info->dtype == TA_DTYPE_NONE) {
        return ta_set_error(TA_ERROR_UNSUPPORTED,
                            "no dtype has DLPack's code %u with %u bits and %u lanes",
                            tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes);
    }
    info->data = tensor->data ? (void *)((uintptr_t)tensor->data + tensor->byte_offset) : NULL;
    info->shape = tensor->shape;
    info->rank = (size_t)tensor->ndim;
    return read_device(tensor->device, info);
}

/* Any stride is accepted on an axis of one element or in an empty tensor, where none is used. */
static ta_error check_strides(const ta_buffer_info *info, const int64_t *strides) {
    int64_t dense = 1;
    for (size_t axis = info->rank; strides && info->size > 0 && axis-- > 0;) {
        if (info->shape[axis] != 1 && strides[axis] != dense) {
            return ta_set_error(TA_ERROR_UNSUPPORTED,
                                "the tensor is not contiguous and row-major: axis %zu has stride "
                                "%" PRId64 ", not %" PRId64,
                                axis, strides[axis], dense);
        }
        dense *= info->shape[axis];
    }
    return TA_OK;
}

static ta_buffer *import(const struct dl_tensor *tensor, bool read_only, struct deleter deleter) {
    ta_buffer_info info = {.read_only = read_only};
    if (read_tensor(tensor, &info)) {
        return buffer_refuse(deleter);
    }
    /* DLPack does not say how many bytes there are, so any length passes. The strides are checked
     * last, because multiplying the extents is safe only once the shape has been checked. */
    ta_buffer *buffer = buffer_adopt(info, SIZE_MAX, deleter);
    if (buffer && check_strides(&buffer->info, tensor->strides)) {
        free(buffer);
        return buffer_refuse(deleter);
    }
    return buffer;
}

/* Importing a tensor that we exported returns the original buffer, with the tensor's reference.
 * Otherwise each round trip would wrap it in one more buffer. */
static ta_buffer *reclaim(void *exported, ta_buffer *buffer) {
    free(exported);
    return buffer;
}

ta_buffer *ta_buffer_from_dlpack(struct DLManagedTensorVersioned *tensor) {
    struct dl_versioned *managed = (struct dl_versioned *)tensor;
    if (!managed) {
        error_null_argument(__func__, "tensor");
        return NULL;
    }
    if (managed->deleter == delete_versioned) {
        return reclaim(managed, managed->manager_ctx);
    }
    struct deleter deleter = {.deallocator = call_versioned_deleter, .arg = managed};
    if (managed->version.major != DL_MAJOR_VERSION) {
        ta_set_error(TA_ERROR_UNSUPPORTED, "the tensor is of DLPack %u.%u, and only 1.x is known",
                     managed->version.major, managed->version.minor);
        return buffer_refuse(deleter);
    }
    return import(&managed->dl_tensor, managed->flags & DL_READ_ONLY, deleter);
}

ta_buffer *ta_buffer_from_dlpack_legacy(struct DLManagedTensor *tensor) {
    struct dl_legacy *managed = (struct dl_legacy *)tensor;
    if (!managed) {
        error_null_argument(__func__, "tensor");
        return NULL;
    }
    if (managed->deleter == delete_legacy) {
        return reclaim(managed, managed->manager_ctx);
    }
    return import(&managed->dl_tensor, false,
                  (struct deleter){.deallocator = call_legacy_deleter, .arg = managed});
}
