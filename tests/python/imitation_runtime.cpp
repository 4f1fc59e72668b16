// As much of ONNX Runtime as the adapter's native code touches, with one node. Each macro changes
// it as another build of the runtime might: see test_onnxruntime_checks.py.
#include "../../python/native/onnxruntime_abi.h"

#include <array>
#include <cstdio>

#ifndef VERSION
#define VERSION "1.24.0"
#endif

#ifndef KERNEL_INFO
#define KERNEL_INFO (&kernel_info)
#endif

namespace {

ort_allocator *allocator;

const char node = 0;
struct KernelInfo {
    const void *const *member;
    const void *node;
    const void *later_member;
};
[[maybe_unused]] const KernelInfo kernel_info = {&kernel_info.later_member, &node, &node};
[[maybe_unused]] const std::array<const void *, 3> other_object = {&node, &node, &node};

} // namespace

namespace onnxruntime {

// Its destructor makes C++ return it through a hidden argument, like the runtime's.
struct Status {
    size_t bytes;
    virtual ~Status() = default;
    explicit Status(size_t count) : bytes(count) {}
};

struct OpKernel {
    const void *info = KERNEL_INFO;

    virtual ~OpKernel();
#ifdef METHOD_BEFORE_COMPUTE
    virtual void Prepare() const METHOD_BEFORE_COMPUTE;
#endif
    virtual Status Compute(size_t *size) const = 0;
    virtual bool IsAsync() const { return false; }
};
OpKernel::~OpKernel() = default;

struct Fill : OpKernel {
#ifdef METHOD_BEFORE_COMPUTE
    void Prepare() const override {}
#endif
    Status Compute(size_t *size) const override {
        allocator->Free(allocator, allocator->Alloc(allocator, *size));
        return Status(*size);
    }
};

} // namespace onnxruntime

namespace {

void *write_text(const char *from, char *to, const size_t *size) {
    (void)std::snprintf(to, *size, "%s", from);
    return nullptr;
}

const ort_api *get_api(uint32_t /*version*/) {
    static ort_api api;
    api.CreateEnv = [](int, const char *, void **) -> void * { return nullptr; };
    api.CreateCpuMemoryInfo = [](int, int, void **) -> void * { return nullptr; };
    api.ReleaseStatus = [](void *) {};
    api.RegisterAllocator = [](void *, ort_allocator *registered) -> void * {
        allocator = registered;
        return nullptr;
    };
    api.KernelInfo_GetNodeName = [](const void *, char *text, size_t *size) {
        return write_text("fill", text, size);
    };
    api.KernelInfo_GetOperatorType = [](const void *, char *text, size_t *size) {
        return write_text("Fill", text, size);
    };
    return &api;
}

} // namespace

extern "C" const ort_api_base api_base = {get_api, [] { return VERSION; }};

// Runs the node, which allocates `size` bytes, and returns that number from its status.
extern "C" size_t run(size_t size) {
    const onnxruntime::Fill fill;
    const onnxruntime::OpKernel *volatile kernel = &fill; // so that the call uses the vtable
    return kernel->Compute(&size).bytes;
}
