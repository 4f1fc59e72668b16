/* What every call goes through: the lock, counting, injected errors, fork and broken rules. */
#include "tests/gpu/double/model.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct cuda_double_machine machine;
struct cuda_double_resources resources;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool in_host_function; /* which runs with the mutex held */
static struct call_site *sites;
static const char *running = "";
static bool initialised, forked, tolerant;
static CUresult sticky_error;
static char violation[256];

static struct {
    char name[64];
    size_t skip, count;
    CUresult error;
} injection;

int model_lock(void) { return in_host_function ? 0 : pthread_mutex_lock(&mutex); }

void model_unlock(const int *guard) {
    (void)guard;
    if (!in_host_function) {
        pthread_mutex_unlock(&mutex);
    }
}

static void before_fork(void) { pthread_mutex_lock(&mutex); }
static void in_parent(void) { pthread_mutex_unlock(&mutex); }

static void in_child(void) {
    forked = initialised;
    pthread_mutex_unlock(&mutex);
}

static size_t setting(const char *variable, size_t fallback) {
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : fallback;
}

__attribute__((constructor)) static void set_up(void) {
    machine = (struct cuda_double_machine){
        .devices = (int)min_size(setting("CUDA_DOUBLE_DEVICES", 2), MAX_DEVICES),
        .device_bytes = setting("CUDA_DOUBLE_MEMORY_MIB", 4096) * MIB,
        .pinnable_bytes = 4 * GIB,
        .has_pools = setting("CUDA_DOUBLE_POOLS", 1) != 0,
        .has_peers = true,
        .pool_offset = 256,
    };
    pthread_atfork(before_fork, in_parent, in_child);
}

void *new_record(size_t size) {
    void *record = calloc(1, size);
    if (!record) {
        abort();
    }
    return record;
}

CUresult broken_rule(const char *format, ...) {
    if (!violation[0]) {
        int length = snprintf(violation, sizeof violation, "%s: ", running);
        va_list arguments;
        va_start(arguments, format);
        (void)vsnprintf(violation + length, sizeof violation - (size_t)length, format, arguments);
        va_end(arguments);
    }
    if (!tolerant) {
        (void)fprintf(stderr, "CUDA double: %s\n", violation);
        abort();
    }
    return CUDA_ERROR_UNKNOWN;
}

void run_host_function(CUhostFn function, void *argument) {
    in_host_function = true;
    function(argument);
    in_host_function = false;
}

static bool is_named(const char *function, const char *name) {
    size_t length = strcspn(function, "_");
    return !name || !name[0] || (strncmp(function, name, length) == 0 && !name[length]);
}

static bool is_sticky(int error) {
    return error == 226 || error == 700 || error == 702 || error == 710 ||
           (error >= 714 && error <= 719) || error == 721 || error == 810 || error == 911;
}

static CUresult injected_error(const char *function) {
    if (injection.count == 0 || !is_named(function, injection.name)) {
        return CUDA_SUCCESS;
    }
    if (injection.skip > 0) {
        injection.skip--;
        return CUDA_SUCCESS;
    }
    injection.count--;
    if (is_sticky(injection.error)) {
        sticky_error = injection.error;
    }
    return injection.error;
}

CUresult call_begin(struct call_site *site, enum call_kind kind) {
    running = site->function;
    if (site->calls++ == 0) {
        site->next = sites;
        sites = site;
    }
    REQUIRE(!in_host_function, "called from a stream's host function");
    if (forked || (!initialised && kind != CALL_BEFORE_INIT)) {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    TRY(injected_error(site->function));
    return kind == CALL_ORDINARY ? sticky_error : CUDA_SUCCESS;
}

CUresult cuInit(unsigned Flags) {
    ENTER_AS(CALL_BEFORE_INIT);
    REQUIRE(Flags == 0, "flags must be 0");
    initialised = machine.devices > 0;
    return initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *driverVersion) {
    ENTER_AS(CALL_BEFORE_INIT);
    *driverVersion = 12000;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **pStr) {
#define NAME(code)                                                                                 \
    {                                                                                              \
        code, #code                                                                                \
    }
    static const struct {
        CUresult code;
        const char *name;
    } names[] = {
        NAME(CUDA_SUCCESS),
        NAME(CUDA_ERROR_INVALID_VALUE),
        NAME(CUDA_ERROR_OUT_OF_MEMORY),
        NAME(CUDA_ERROR_NOT_INITIALIZED),
        NAME(CUDA_ERROR_DEINITIALIZED),
        NAME(CUDA_ERROR_STUB_LIBRARY),
        NAME(CUDA_ERROR_NO_DEVICE),
        NAME(CUDA_ERROR_INVALID_CONTEXT),
        NAME(CUDA_ERROR_ILLEGAL_ADDRESS),
        NAME(CUDA_ERROR_UNKNOWN),
    };
    *pStr = NULL;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (names[i].code == error) {
            *pStr = names[i].name;
        }
    }
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

struct cuda_double_machine *cuda_double_machine(void) { return &machine; }

size_t cuda_double_calls(const char *name) {
    LOCK_MODEL();
    size_t calls = 0;
    for (const struct call_site *site = sites; site; site = site->next) {
        calls += is_named(site->function, name) ? site->calls : 0;
    }
    return calls;
}

void cuda_double_fail(const char *name, size_t skip, size_t count, int error) {
    LOCK_MODEL();
    (void)snprintf(injection.name, sizeof injection.name, "%s", name ? name : "");
    injection.skip = skip;
    injection.count = count;
    injection.error = (CUresult)error;
}

void cuda_double_tolerate(void) {
    LOCK_MODEL();
    tolerant = true;
}

const char *cuda_double_violation(void) { return violation; }

struct cuda_double_resources cuda_double_resources(void) {
    LOCK_MODEL();
    return resources;
}
