#include "alloc/device_type.h"

/* DLPack adds device types over time, so unknown ones are accepted up to here. */
enum { LARGEST_DEVICE_TYPE = 255 };

ta_error device_type_check(int type) {
    if (type < 0 || type > LARGEST_DEVICE_TYPE) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT,
                            "bad device type %d: it must be 0 or one of DLPack's DLDeviceType",
                            type);
    }
    if (type == DL_CPU || type == DL_CUDA_HOST || type == DL_ROCM_HOST) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT,
                            "bad device type %d: in DLPack that is host memory, not a device",
                            type);
    }
    return TA_OK;
}
