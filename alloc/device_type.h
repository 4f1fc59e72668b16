/* Device types are DLPack's DLDeviceType everywhere in the library. These are the ones that its
 * code tells apart. */
#ifndef ALLOC_DEVICE_TYPE_H
#define ALLOC_DEVICE_TYPE_H

#include <tensalloc/error.h>

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_ROCM = 10, DL_ROCM_HOST = 11, DL_ONEAPI = 14 };

/* Refuses a type that a user may not give to device memory. 0 stands for CUDA. */
ta_error device_type_check(int type);

#endif
