/* Compiles only if our ONNX Runtime definitions match its header. */
#include "layout.h"
#include "python/native/onnxruntime_abi.h"

#include <onnxruntime_c_api.h>

SAME_FIELD(struct ort_allocator, OrtAllocator, version);
SAME_FIELD(struct ort_allocator, OrtAllocator, Alloc);
SAME_FIELD(struct ort_allocator, OrtAllocator, Free);
SAME_FIELD(struct ort_allocator, OrtAllocator, Info);

SAME_FIELD(struct ort_api_base, OrtApiBase, GetApi);
SAME_FIELD(struct ort_api_base, OrtApiBase, GetVersionString);
SAME_FIELD(struct ort_api, OrtApi, CreateEnv);
SAME_FIELD(struct ort_api, OrtApi, CreateCpuMemoryInfo);
SAME_FIELD(struct ort_api, OrtApi, RegisterAllocator);
SAME_FIELD(struct ort_api, OrtApi, ReleaseStatus);
SAME_FIELD(struct ort_api, OrtApi, KernelInfo_GetOutputName);
SAME_FIELD(struct ort_api, OrtApi, KernelInfo_GetNodeName);
SAME_FIELD(struct ort_api, OrtApi, KernelInfo_GetOperatorType);

SAME_VALUE(ORT_LOG_WARNINGS, ORT_LOGGING_LEVEL_WARNING);
SAME_VALUE(ORT_DEVICE_ALLOCATOR, OrtDeviceAllocator);
SAME_VALUE(ORT_DEFAULT_MEMORY, OrtMemTypeDefault);
