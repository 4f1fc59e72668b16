#include "alloc/tensor/dtype.h"

static const struct dl_dtype types[] = {
    [TA_DTYPE_BOOL] = {DL_BOOL, 8, 1},
    [TA_DTYPE_INT8] = {DL_INT, 8, 1},
    [TA_DTYPE_INT16] = {DL_INT, 16, 1},
    [TA_DTYPE_INT32] = {DL_INT, 32, 1},
    [TA_DTYPE_INT64] = {DL_INT, 64, 1},
    [TA_DTYPE_UINT8] = {DL_UINT, 8, 1},
    [TA_DTYPE_UINT16] = {DL_UINT, 16, 1},
    [TA_DTYPE_UINT32] = {DL_UINT, 32, 1},
    [TA_DTYPE_UINT64] = {DL_UINT, 64, 1},
    [TA_DTYPE_FLOAT16] = {DL_FLOAT, 16, 1},
    [TA_DTYPE_FLOAT32] = {DL_FLOAT, 32, 1},
    [TA_DTYPE_FLOAT64] = {DL_FLOAT, 64, 1},
    [TA_DTYPE_BFLOAT16] = {DL_BFLOAT, 16, 1},
    [TA_DTYPE_COMPLEX64] = {DL_COMPLEX, 64, 1},
    [TA_DTYPE_COMPLEX128] = {DL_COMPLEX, 128, 1},
    [TA_DTYPE_FLOAT8_E4M3FN] = {DL_FLOAT8_E4M3FN, 8, 1},
    [TA_DTYPE_FLOAT8_E5M2] = {DL_FLOAT8_E5M2, 8, 1},
};

enum { TYPE_COUNT = sizeof types / sizeof *types };

struct dl_dtype dtype_to_dlpack(ta_dtype dtype) {
    return types[(unsigned)dtype < TYPE_COUNT ? dtype : 0];
}

ta_dtype dtype_from_dlpack(struct dl_dtype type) {
    for (unsigned i = 1; i < TYPE_COUNT; i++) {
        if (types[i].code == type.code && types[i].bits == type.bits && type.lanes == 1) {
            return (ta_dtype)i;
        }
    }
    return TA_DTYPE_NONE;
}
