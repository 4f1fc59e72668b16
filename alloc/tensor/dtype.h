/* Conversions between ta_dtype and DLPack's description of an element. */
#ifndef ALLOC_TENSOR_DTYPE_H
#define ALLOC_TENSOR_DTYPE_H

#include "alloc/tensor/dlpack.h"

#include <tensalloc/buffer.h>

/* The result's `bits` are 0 if `dtype` is not a ta_dtype. */
struct dl_dtype dtype_to_dlpack(ta_dtype dtype);

/* TA_DTYPE_NONE if there is no such ta_dtype. */
ta_dtype dtype_from_dlpack(struct dl_dtype type);

#endif
