#include "gpu/driver.h"

#include "alloc/error.h"

#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <tensalloc/gpu.h>

/* The driver picks each call's signature by this version, so it must match DRIVER_CALLS. With the
 * header's or the driver's own version, some calls would take other parameters. */
enum { API_VERSION = 12000 };

struct driver driver;
_Atomic(enum halt) driver_halt;

static atomic_bool load_began;
static atomic_int sticky_result;
static char load_failure[256];

static void halt(enum halt reason) {
    enum halt none = HALT_NONE;
    atomic_compare_exchange_strong(&driver_halt, &none, reason);
}

static void halt_at_exit(void) { halt(HALT_EXITING); }

static void halt_in_child(void) {
    if (load_began) {
        halt(HALT_FORKED);
    }
}

__attribute__((constructor)) static void register_fork_handler(void) {
    pthread_atfork(NULL, NULL, halt_in_child);
}

static const char *name_of(CUresult result) {
    const char *name = NULL;
    return driver.GetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown error";
}

static ta_error resolve(PFN_cuGetProcAddress_v12000 lookup, const char *name, void **address) {
    CUresult result = lookup(name, address, API_VERSION, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
    if (result == CUDA_ERROR_STUB_LIBRARY) {
        return ta_set_error(TA_ERROR_NO_GPU, "libcuda.so.1 is the Toolkit's stub, not a driver");
    }
    if (result != CUDA_SUCCESS || !*address) {
        return ta_set_error(TA_ERROR_NO_GPU, "the NVIDIA driver lacks %s", name);
    }
    return TA_OK;
}

static ta_error open_library(void) {
    /* Never closed: the driver has threads and exit handlers of its own. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        return ta_set_error(TA_ERROR_NO_GPU, "the NVIDIA driver cannot be loaded: %s", dlerror());
    }
    PFN_cuGetProcAddress_v12000 lookup =
        (PFN_cuGetProcAddress_v12000)dlsym(library, "cuGetProcAddress_v2");
    if (!lookup) {
        return ta_set_error(TA_ERROR_NO_GPU, "the NVIDIA driver is older than CUDA 12.0");
    }
#define RESOLVE_CALL(name, version) TRY(resolve(lookup, "cu" #name, (void **)&driver.name));
    DRIVER_CALLS(RESOLVE_CALL)
    return TA_OK;
}

static ta_error start_driver(void) {
    TRY(open_library());
    TRY(CU(Init, 0));
    int count = 0;
    TRY(CU(DeviceGetCount, &count));
    if (count == 0) {
        return ta_set_error(TA_ERROR_NO_GPU, "the NVIDIA driver finds no device");
    }
    driver.device_count = count < MAX_DEVICES ? count : MAX_DEVICES;
    /* Exit handlers run in reverse order. Registering ours after cuInit makes it run before those
     * that shut the driver down. */
    (void)atexit(halt_at_exit);
    return TA_OK;
}

static void load_once(void) {
    load_began = true;
    if (start_driver()) {
        (void)snprintf(load_failure, sizeof load_failure, "%s", ta_error_message());
        load_began = false;
    }
}

ta_error driver_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    TRY(driver_check_running());
    pthread_once(&once, load_once);
    return load_failure[0] ? ta_set_error(TA_ERROR_NO_GPU, "no GPU: %s", load_failure) : TA_OK;
}

int ta_cuda_device_count(void) { return driver_load() ? 0 : driver.device_count; }

ta_error driver_check_running(void) {
    switch (atomic_load(&driver_halt)) {
    case HALT_NONE:
        return TA_OK;
    case HALT_FORKED:
        return ta_set_error(TA_ERROR_INVALID_STATE,
                            "CUDA cannot be used in a child forked after its first use");
    case HALT_EXITING:
        return ta_set_error(TA_ERROR_INVALID_STATE, "CUDA cannot be used: the process is exiting");
    case HALT_RESET:
        return ta_set_error(TA_ERROR_INVALID_STATE, "CUDA cannot be used: a device has been reset");
    case HALT_STICKY_ERROR:
        break;
    }
    CUresult result = (CUresult)atomic_load(&sticky_result);
    return ta_set_error(TA_ERROR_DEVICE_LOST,
                        "the GPU is lost to this process: earlier work on it failed with %s (%d)",
                        name_of(result), result);
}

ta_error driver_stop(enum halt reason) {
    assert(reason != HALT_NONE);
    halt(reason);
    return driver_check_running();
}

void driver_clear_error_if_abandoned(void) {
    enum halt reason = atomic_load(&driver_halt);
    if (reason == HALT_FORKED || reason == HALT_EXITING) {
        error_clear();
    }
}

/* The errors after which, by cuda.h, the process must be restarted. Numbers stand for those that
 * CUDA 12.0 has no name for. */
static bool is_sticky(CUresult result) {
    switch ((int)result) {
    case 226: /* contained */
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case 721: /* tensor memory leak */
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
        return true;
    default:
        return false;
    }
}

ta_error driver_check(CUresult result, const char *call) {
    if (result == CUDA_SUCCESS) {
        return TA_OK;
    }
    if (result == CUDA_ERROR_DEINITIALIZED) {
        return driver_stop(HALT_EXITING);
    }
    if (is_sticky(result)) {
        atomic_store(&sticky_result, (int)result);
        return driver_stop(HALT_STICKY_ERROR);
    }
    return ta_set_error(result == CUDA_ERROR_OUT_OF_MEMORY ? TA_ERROR_OUT_OF_MEMORY
                                                           : TA_ERROR_DRIVER,
                        "%s failed with %s (%d)", call, name_of(result), result);
}
