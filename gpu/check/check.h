/* tensalloc-check, the program behind `tensalloc check --gpu`. It tests the GPU allocators on
 * whatever driver it finds, through the public API alone.
 *
 * Each check runs in a process of its own. So no function here returns an error: a failure, on any
 * thread, prints its cause and ends the process. For the same reason nothing is cleaned up. */
#ifndef GPU_CHECK_CHECK_H
#define GPU_CHECK_CHECK_H

#include <cuda.h>
#include <stdint.h>
#include <tensalloc/tensalloc.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* ---- Outcomes: one line on standard output, and an exit status ---- */

enum { EXIT_NOT_RUN = 77 };

__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
__attribute__((noreturn)) void not_run(const char *reason);

#define EXPECT(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

/* Returns `result`, or fails with the library's message if it is NULL. */
__attribute__((returns_nonnull)) void *required(void *result);

/* ---- driver.c: the driver calls that the checks make themselves ---- */

#define DRIVER_CALLS(X)                                                                            \
    X(cuCtxSetCurrent)                                                                             \
    X(cuCtxSynchronize)                                                                            \
    X(cuDeviceCanAccessPeer)                                                                       \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetName)                                                                             \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDeviceTotalMem)                                                                            \
    X(cuDriverGetVersion)                                                                          \
    X(cuEventCreate)                                                                               \
    X(cuEventRecord)                                                                               \
    X(cuGetErrorName)                                                                              \
    X(cuGraphInstantiateWithFlags)                                                                 \
    X(cuGraphLaunch)                                                                               \
    X(cuLaunchKernel)                                                                              \
    X(cuMemcpyDtoH)                                                                                \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemsetD32Async)                                                                            \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleLoadData)                                                                            \
    X(cuStreamBeginCapture)                                                                        \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamEndCapture)                                                                          \
    X(cuStreamQuery)                                                                               \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamWaitEvent)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name to declare */
#define DECLARE_CALL(name) __typeof__(name) *name;
extern struct driver {
    DRIVER_CALLS(DECLARE_CALL)
} driver;

/* Makes a driver call that must succeed. */
#define CU(name, ...) expect_success(driver.name(__VA_ARGS__), #name)
void expect_success(CUresult result, const char *call);

/* Fills in `driver` and returns the number of devices. Fails if there is none. */
int driver_open(void);

CUdevice device_handle(int device);
bool device_has_pools(int device);
size_t device_total_bytes(int device);

/* Makes the device's primary context this thread's current one. */
void enter_context(int device);

/* ---- work.c: work on the current device. Sizes are multiples of 4 bytes. ---- */

/* Enters the device's context, and loads the kernels there for this thread. */
void use_device(int device);

/* A non-blocking stream, so that the default stream adds no ordering that could hide a bug. */
CUstream new_stream(void);

/* Orders what is queued on `waiter` from now on after what is queued on `leader` so far. */
void wait_for_stream(CUstream waiter, CUstream leader);

void fill(void *buffer, size_t size, uint32_t value, CUstream stream);
void copy(void *to, const void *from, size_t size, CUstream stream);

/* These first spin on the device for a fifth of a second. That is long enough for a faulty
 * allocator to hand the memory out again while the work is pending. They fail if the work has
 * already finished when they return. */
void slow_fill(void *buffer, size_t size, uint32_t value, CUstream stream);
void slow_copy(void *to, const void *from, size_t size, CUstream stream);

/* Fails unless every word of a device buffer, whose work must be complete, is `value`. */
void expect_filled(const void *buffer, size_t size, uint32_t value, const char *what);

/* ---- The checks ---- */

void check_conformance(int devices);
void check_streams(int devices);
void check_threads(int devices);
void check_pinned(int devices);
void check_capture(int devices);
void check_exhaustion(int devices);
void check_peers(int devices);

#endif
