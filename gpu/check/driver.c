#include "check.h"

#include <dlfcn.h>

/* Later versions give some of the calls other parameters. */
enum { API_VERSION = 12000 };

struct driver driver;

void expect_success(CUresult result, const char *call) {
    if (result != CUDA_SUCCESS) {
        const char *name = NULL;
        driver.cuGetErrorName(result, &name);
        fail("%s: %s (%d)", call, name ? name : "unknown error", result);
    }
}

static void *resolve(void *library, const char *name) {
    __typeof__(cuGetProcAddress) *get_address = dlsym(library, "cuGetProcAddress_v2");
    void *address = NULL;
    if (get_address) {
        get_address(name, &address, API_VERSION, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
    }
    EXPECT(address, "the driver has no %s", name);
    return address;
}

int driver_open(void) {
    int devices = ta_cuda_device_count();
    EXPECT(devices > 0, "%s", ta_error_message());
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    EXPECT(library, "%s", dlerror());
#define RESOLVE_CALL(name) driver.name = resolve(library, #name);
    DRIVER_CALLS(RESOLVE_CALL)
    return devices;
}

CUdevice device_handle(int device) {
    CUdevice handle = 0;
    CU(cuDeviceGet, &handle, device);
    return handle;
}

bool device_has_pools(int device) {
    int supported = 0;
    CU(cuDeviceGetAttribute, &supported, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
       device_handle(device));
    return supported;
}

size_t device_total_bytes(int device) {
    size_t bytes = 0;
    CU(cuDeviceTotalMem, &bytes, device_handle(device));
    return bytes;
}

void enter_context(int device) {
    CUcontext context = NULL;
    CU(cuDevicePrimaryCtxRetain, &context, device_handle(device));
    CU(cuCtxSetCurrent, context);
}
