#include "gpu/device.h"

#include "alloc/compiler.h"
#include "alloc/hooks.h"

#include <assert.h>
#include <pthread.h>

static struct device devices[MAX_DEVICES];
static _Atomic(device_set) opened;

/* Lets one thread at a time open a device. It is held across driver calls that can take seconds, so
 * it cannot be one of the locks that fork takes. A child forked while it is held never waits for
 * it, because the driver is halted there. */
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

#ifdef NDEBUG
static const struct device *exchange_entered(const struct device *device) {
    (void)device;
    return NULL;
}
#else
static _Thread_local const struct device *entered;

static const struct device *exchange_entered(const struct device *device) {
    const struct device *outer = entered;
    entered = device;
    return outer;
}

bool device_is_entered(const struct device *device) { return device == entered; }
#endif

/* `device` is the context's, or NULL if that is not open yet. */
static ta_error enter_context(CUcontext context, const struct device *device,
                              struct device_guard *guard) {
    CUcontext current = NULL;
    TRY(CU(CtxGetCurrent, &current));
    *guard =
        (struct device_guard){.pushed = current != context, .mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    if (guard->pushed) {
        TRY(CU(CtxPushCurrent, context));
    }
    ta_error error = CU(ThreadExchangeStreamCaptureMode, &guard->mode);
    if (!error) {
        guard->outer = exchange_entered(device);
    } else if (guard->pushed) {
        (void)driver.CtxPopCurrent(&current);
    }
    return error;
}

ta_error device_enter(const struct device *device, struct device_guard *guard) {
    assert(devices_opened() & device_bit(device));
    TRY(driver_check_running());
    /* A device reset gives the context a new id. It also destroys our streams and events, and using
     * them would be undefined, so the driver is halted for good. */
    unsigned long long id = 0;
    CUresult result = driver.CtxGetId(device->context, &id);
    if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED ||
        (result == CUDA_SUCCESS && id != device->context_id)) {
        return driver_stop(HALT_RESET);
    }
    TRY(driver_check(result, "cuCtxGetId"));
    return enter_context(device->context, device, guard);
}

/* The results are ignored: nothing could be done about a failure, and it must not replace an error
 * that the caller has recorded. */
void device_leave(struct device_guard *guard) {
    exchange_entered(guard->outer);
    if (guard->mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
        (void)driver.ThreadExchangeStreamCaptureMode(&guard->mode);
    }
    if (guard->pushed) {
        CUcontext popped = NULL;
        (void)driver.CtxPopCurrent(&popped);
    }
}

static ta_error create_stream(CUstream *stream) {
    return *stream ? TA_OK : CU(StreamCreate, stream, CU_STREAM_NON_BLOCKING);
}

static ta_error set_up_streams(struct device *device) {
    /* While a blocking stream is capturing, asking for the legacy stream's id could invalidate the
     * capture. The first call fails harmlessly in that case, so the second is not made. */
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    TRY(CU(StreamIsCapturing, CU_STREAM_LEGACY, &status));
    TRY(CU(StreamGetId, CU_STREAM_LEGACY, &device->legacy_id));
    TRY(create_stream(&device->immediate_stream));
    return create_stream(&device->deferred_stream);
}

/* If this fails, the context and streams acquired so far stay in `device` for the next attempt. */
static ta_error set_up(struct device *device, int ordinal) {
    int has_pools = 0;
    device->ordinal = ordinal;
    TRY(CU(DeviceGet, &device->handle, ordinal));
    TRY(CU(DeviceTotalMem, &device->total_bytes, device->handle));
    TRY(CU(DeviceGetAttribute, &has_pools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
           device->handle));
    device->has_pools = has_pools != 0;
    if (!device->context) {
        CUcontext context = NULL;
        TRY(CU(DevicePrimaryCtxRetain, &context, device->handle));
        device->context = context;
    }
    TRY(CU(CtxGetId, device->context, &device->context_id));
    struct device_guard guard;
    TRY(enter_context(device->context, NULL, &guard));
    ta_error error = set_up_streams(device);
    device_leave(&guard);
    return error;
}

device_set devices_opened(void) { return atomic_load_explicit(&opened, memory_order_acquire); }

const struct device *device_first_of(device_set set) {
    assert(set != 0 && (set & ~devices_opened()) == 0);
    return &devices[lowest_bit(set)];
}

/* The hook through which NUMA placement learns where a GPU is. It does not open the device, because
 * a context costs device memory. */
static ta_error find_address(int ordinal, char address[PCI_ADDRESS_SIZE]) {
    CUdevice handle = 0;
    TRY(device_check_ordinal(ordinal));
    TRY(CU(DeviceGet, &handle, ordinal));
    return CU(DeviceGetPCIBusId, address, PCI_ADDRESS_SIZE, handle);
}

__attribute__((constructor)) static void install_hook(void) {
    hooks_install_gpu_address(find_address);
}

ta_error device_open(int ordinal, const struct device **device) {
    TRY(device_check_ordinal(ordinal));
    device_set bit = (device_set)1 << ordinal;
    ta_error error = TA_OK;
    if (!(devices_opened() & bit)) {
        pthread_mutex_lock(&opening);
        if (!(devices_opened() & bit)) {
            error = set_up(&devices[ordinal], ordinal);
            atomic_fetch_or(&opened, error ? 0 : bit);
        }
        pthread_mutex_unlock(&opening);
    }
    *device = &devices[ordinal];
    return error;
}

static ta_error ordinal_of(CUcontext context, int *ordinal) {
    struct device_guard guard;
    CUdevice wanted = 0;
    TRY(enter_context(context, NULL, &guard));
    ta_error error = CU(CtxGetDevice, &wanted);
    device_leave(&guard);
    TRY(error);
    for (*ordinal = 0; *ordinal < driver.device_count; ++*ordinal) {
        CUdevice handle = 0;
        TRY(CU(DeviceGet, &handle, *ordinal));
        if (handle == wanted) {
            break;
        }
    }
    return TA_OK;
}

ta_error device_of_context(CUcontext context, const struct device **device) {
    for (device_set rest = devices_opened(); rest; rest &= rest - 1) {
        *device = device_first_of(rest);
        if ((*device)->context == context) {
            return TA_OK;
        }
    }
    int ordinal = 0;
    TRY(ordinal_of(context, &ordinal));
    TRY(device_open(ordinal, device));
    if ((*device)->context != context) {
        return ta_set_error(TA_ERROR_UNSUPPORTED,
                            "only the primary context of CUDA device %d can be used", ordinal);
    }
    return TA_OK;
}

ta_error device_current(int fallback, const struct device **device) {
    TRY(driver_check_running());
    CUcontext current = NULL;
    TRY(CU(CtxGetCurrent, &current));
    return current ? device_of_context(current, device) : device_open(fallback, device);
}
