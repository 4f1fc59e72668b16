#include "worker/device_heap.h"

#if !__has_include(<cuda.h>)

const device_heap *device_heap_open(heap_kind kind) {
    (void)kind;
    job_fail(STATUS_MISSING, "this tensalloc-bench was built without cuda.h");
}

#else

#include "support.h"

#include <cuda.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <tensalloc/tensalloc.h>

/* Later versions give some of the calls other parameters. */
enum { API_VERSION = 12000 };

#define DRIVER_CALLS(X)                                                                            \
    X(cuCtxSetCurrent)                                                                             \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetName)                                                                             \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDriverGetVersion)                                                                          \
    X(cuMemAlloc)                                                                                  \
    X(cuMemAllocFromPoolAsync)                                                                     \
    X(cuMemFree)                                                                                   \
    X(cuMemFreeAsync)                                                                              \
    X(cuMemGetInfo)                                                                                \
    X(cuMemPoolCreate)                                                                             \
    X(cuMemPoolSetAttribute)                                                                       \
    X(cuStreamCreate)                                                                              \
    X(cuStreamSynchronize)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name to declare */
#define DECLARE_CALL(name) __typeof__(name) *name;
static struct {
    DRIVER_CALLS(DECLARE_CALL)
} driver;

/* A worker has one subject. */
static device_heap subject;
static CUdevice device;
static CUstream stream;
static CUmemoryPool pool;
static ta_allocator *allocator;

#define CU(name, ...) require_success(driver.name(__VA_ARGS__), #name)

static void require_success(CUresult result, const char *call) {
    if (result != CUDA_SUCCESS) {
        job_fail(STATUS_REFUSED, "%s gave CUDA error %d", call, result);
    }
}

/* ---- The three allocators ---- */

static void *malloc_allocate(size_t size) {
    CUdeviceptr buffer = 0;
    CU(cuMemAlloc, &buffer, size);
    return (void *)buffer;
}

static void malloc_free(void *buffer) { CU(cuMemFree, (CUdeviceptr)buffer); }

static void *pool_allocate(size_t size) {
    CUdeviceptr buffer = 0;
    CU(cuMemAllocFromPoolAsync, &buffer, size, pool, stream);
    return (void *)buffer;
}

static void pool_free(void *buffer) { CU(cuMemFreeAsync, (CUdeviceptr)buffer, stream); }

/* By default the driver's pool gives its memory back at each synchronisation. It is set to keep it,
 * so that we compare with the pool at its fastest. */
static void pool_open(void) {
    int supported = 0;
    CU(cuDeviceGetAttribute, &supported, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, device);
    if (!supported) {
        job_fail(STATUS_MISSING, "the device has no stream-ordered pools");
    }
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0}};
    CU(cuMemPoolCreate, &pool, &properties);
    cuuint64_t keep_all = UINT64_MAX;
    CU(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all);
}

static void *tensalloc_allocate(size_t size) {
    void *buffer = ta_alloc_async(allocator, size, 0, stream);
    if (!buffer) {
        job_fail(STATUS_REFUSED, "%s", ta_error_message());
    }
    return buffer;
}

static void tensalloc_free(void *buffer) { ta_free_async(allocator, buffer, stream); }

/* ---- What they share ---- */

static void synchronise(void) { CU(cuStreamSynchronize, stream); }

static size_t used_bytes(void) {
    size_t unused = 0;
    size_t total = 0;
    CU(cuMemGetInfo, &unused, &total);
    return total - unused;
}

static void prove(identity *found) {
    void *buffer = subject.allocate(4 * KIB);
    if (allocator && !ta_owns(allocator, buffer)) {
        job_fail(STATUS_UNPROVEN, "ta_owns disowns a buffer");
    }
    subject.free(buffer);

    char name[64] = "";
    int version = 0;
    CU(cuDeviceGetName, name, sizeof name, device);
    CU(cuDriverGetVersion, &version);
    snprintf(found->proof, sizeof found->proof, "%s, on %s",
             allocator ? "ta_owns" : "calling the driver", name);
    if (allocator) {
        snprintf(found->version, sizeof found->version, "%s", ta_version());
    } else {
        snprintf(found->version, sizeof found->version, "%d.%d", version / 1000,
                 version % 1000 / 10);
    }
    Dl_info place;
    void *entry = allocator ? (void *)ta_free_async : (void *)driver.cuMemFree;
    if (!dladdr(entry, &place) || !realpath(place.dli_fname, found->library)) {
        job_fail(STATUS_UNPROVEN, "cannot tell which file holds the allocator");
    }
}

static void *resolve(void *library, const char *name) {
    __typeof__(cuGetProcAddress) *get_address = dlsym(library, "cuGetProcAddress_v2");
    void *address = NULL;
    if (get_address) {
        get_address(name, &address, API_VERSION, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
    }
    if (!address) {
        job_fail(STATUS_MISSING, "the driver has no %s", name);
    }
    return address;
}

static void driver_open(void) {
    /* The library initialises the driver, and knows the reasons why there may be none. */
    void *library = ta_cuda_device_count() > 0 ? dlopen("libcuda.so.1", RTLD_NOW) : NULL;
    if (!library) {
        job_fail(STATUS_MISSING, "%s", ta_error_message());
    }
#define RESOLVE_CALL(name) driver.name = resolve(library, #name);
    DRIVER_CALLS(RESOLVE_CALL)
    subject.driver_calls = dlsym(library, "cuda_double_calls");

    CUcontext context = NULL;
    CU(cuDeviceGet, &device, 0);
    CU(cuDevicePrimaryCtxRetain, &context, device);
    CU(cuCtxSetCurrent, context);
    CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
}

const device_heap *device_heap_open(heap_kind kind) {
    subject = (device_heap){.synchronise = synchronise, .used_bytes = used_bytes, .prove = prove};
    driver_open();
    if (kind == HEAP_CUDA_MALLOC) {
        subject.allocate = malloc_allocate;
        subject.free = malloc_free;
    } else if (kind == HEAP_CUDA_POOL) {
        pool_open();
        subject.allocate = pool_allocate;
        subject.free = pool_free;
    } else {
        allocator = ta_cuda(0);
        if (!allocator) {
            job_fail(STATUS_REFUSED, "%s", ta_error_message());
        }
        subject.allocate = tensalloc_allocate;
        subject.free = tensalloc_free;
    }
    return &subject;
}

#endif
