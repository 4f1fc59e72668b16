/* The part of ONNX Runtime's stable ABI that we use, since its wheel ships no header.
 * tests/frameworks/programs/onnxruntime_layout.c compares this with the real header. */
#ifndef PYTHON_NATIVE_ONNXRUNTIME_ABI_H
#define PYTHON_NATIVE_ONNXRUNTIME_ABI_H

#include <stddef.h>
#include <stdint.h>

enum { ORT_VERSION = 9 }; /* the first with RegisterAllocator */
enum { ORT_VERSION_WITH_NODE_NAMES = 15, ORT_VERSION_WITH_OPERATOR_TYPES = 24 };
enum { ORT_LOG_WARNINGS = 2, ORT_DEVICE_ALLOCATOR = 0, ORT_DEFAULT_MEMORY = 0 };

/* The runtime reads none of the later fields from an allocator of this version. */
struct ort_allocator {
    uint32_t version;
    void *(*Alloc)(struct ort_allocator *self, size_t size);
    void (*Free)(struct ort_allocator *self, void *ptr);
    const void *(*Info)(const struct ort_allocator *self);
};

/* The functions return a status, which is NULL on success. An older runtime's table is shorter. */
struct ort_api {
    void *slots_0_to_2[3];
    void *(*CreateEnv)(int log_level, const char *log_id, void **env);
    void *slots_4_to_68[65];
    void *(*CreateCpuMemoryInfo)(int allocator_type, int memory_type, void **info);
    void *slots_70_to_92[23];
    void (*ReleaseStatus)(void *status);
    void *slots_94_to_175[82];
    void *(*RegisterAllocator)(void *env, struct ort_allocator *allocator);
    void *slots_177_to_232[56];
    void *(*KernelInfo_GetOutputName)(const void *info, size_t index, char *text, size_t *size);
    void *slots_234_to_243[10];
    void *(*KernelInfo_GetNodeName)(const void *info, char *text, size_t *size);
    void *slots_245_to_392[148];
    void *(*KernelInfo_GetOperatorType)(const void *info, char *text, size_t *size);
};

struct ort_api_base {
    const struct ort_api *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
};

#endif
