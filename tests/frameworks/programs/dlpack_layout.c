/* Compiles only if our DLPack definitions match the official header, which PyTorch ships. */
#include "alloc/tensor/dlpack.h"
#include "layout.h"

#include <ATen/dlpack.h>
#include <tensalloc/buffer.h>

SAME_SIZE(struct dl_dtype, DLDataType);
SAME_FIELD(struct dl_dtype, DLDataType, code);
SAME_FIELD(struct dl_dtype, DLDataType, bits);
SAME_FIELD(struct dl_dtype, DLDataType, lanes);

SAME_SIZE(struct dl_device, DLDevice);
SAME_FIELD(struct dl_device, DLDevice, device_type);
SAME_FIELD(struct dl_device, DLDevice, device_id);

SAME_SIZE(struct dl_tensor, DLTensor);
SAME_FIELD(struct dl_tensor, DLTensor, data);
SAME_FIELD(struct dl_tensor, DLTensor, device);
SAME_FIELD(struct dl_tensor, DLTensor, ndim);
SAME_FIELD(struct dl_tensor, DLTensor, dtype);
SAME_FIELD(struct dl_tensor, DLTensor, shape);
SAME_FIELD(struct dl_tensor, DLTensor, strides);
SAME_FIELD(struct dl_tensor, DLTensor, byte_offset);

SAME_SIZE(struct dl_legacy, DLManagedTensor);
SAME_FIELD(struct dl_legacy, DLManagedTensor, dl_tensor);
SAME_FIELD(struct dl_legacy, DLManagedTensor, manager_ctx);
SAME_FIELD(struct dl_legacy, DLManagedTensor, deleter);

SAME_SIZE(struct dl_versioned, struct DLManagedTensorVersioned);
SAME_FIELD(struct dl_versioned, struct DLManagedTensorVersioned, version.major);
SAME_FIELD(struct dl_versioned, struct DLManagedTensorVersioned, version.minor);
SAME_FIELD(struct dl_versioned, struct DLManagedTensorVersioned, manager_ctx);
SAME_FIELD(struct dl_versioned, struct DLManagedTensorVersioned, deleter);
SAME_FIELD(struct dl_versioned, struct DLManagedTensorVersioned, flags);
SAME_FIELD(struct dl_versioned, struct DLManagedTensorVersioned, dl_tensor);

SAME_VALUE(DL_MAJOR_VERSION, DLPACK_MAJOR_VERSION);
SAME_VALUE(DL_READ_ONLY, DLPACK_FLAG_BITMASK_READ_ONLY);
SAME_VALUE(DL_CPU, kDLCPU);
SAME_VALUE(DL_CUDA, kDLCUDA);
SAME_VALUE(DL_CUDA_HOST, kDLCUDAHost);
SAME_VALUE(DL_ROCM, kDLROCM);
SAME_VALUE(DL_ROCM_HOST, kDLROCMHost);
SAME_VALUE(DL_ONEAPI, kDLOneAPI);
SAME_VALUE(DL_INT, kDLInt);
SAME_VALUE(DL_UINT, kDLUInt);
SAME_VALUE(DL_FLOAT, kDLFloat);
SAME_VALUE(DL_BFLOAT, kDLBfloat);
SAME_VALUE(DL_COMPLEX, kDLComplex);
SAME_VALUE(DL_BOOL, kDLBool);
SAME_VALUE(DL_FLOAT8_E4M3FN, kDLFloat8_e4m3fn);
SAME_VALUE(DL_FLOAT8_E5M2, kDLFloat8_e5m2);

/* The public header's structs are the official ones. */
_Static_assert(_Generic(ta_buffer_to_dlpack_legacy(NULL), DLManagedTensor *: 1, default: 0), "");
