/* One measurement, as the controller and its worker share it: a memory file that holds the request,
 * the answer and the trace. The controller owns the file, and reads the answer only after the
 * worker has exited. Both run the same executable, so the layout is private. */
#ifndef BENCH_JOB_H
#define BENCH_JOB_H

#include "inputs/trace.h"

#include <limits.h>

/* Set in a worker's environment, to the descriptor of the memory file. */
#define JOB_VARIABLE "TENSALLOC_BENCH_JOB"

enum { MAX_METRICS = 5 };

typedef enum {
    STATUS_OK,
    STATUS_MISSING,  /* the library could not be loaded */
    STATUS_UNPROVEN, /* it loaded, but was not shown to serve the calls */
    STATUS_REFUSED,  /* an allocation failed */
    STATUS_CRASHED,
    STATUS_SKIPPED, /* this machine cannot run the case */
} status;

typedef enum {
    HEAP_HOST,        /* ta_host() */
    HEAP_ADAPTER,     /* ta_profiled_new over it, with no profile active */
    HEAP_TRACKED,     /* a tracker over it */
    HEAP_BASE,        /* ta_jemalloc() */
    HEAP_LIBRARY,     /* a peer */
    HEAP_CUDA,        /* ta_cuda(0); this and the rest are on the GPU */
    HEAP_CUDA_MALLOC, /* cuMemAlloc */
    HEAP_CUDA_POOL,   /* the driver's pool */
} heap_kind;

/* The allocator that served the calls, and the evidence that it did. */
typedef struct {
    char library[PATH_MAX];
    char version[64];
    char proof[96];
} identity;

typedef struct {
    status status;
    char detail[256]; /* why, unless the status is STATUS_OK */
    identity identity;
    double values[MAX_METRICS];
} answer;

typedef struct {
    heap_kind heap;
    char library[PATH_MAX]; /* a peer's, as the loader was given it */
    int workload;           /* its number in catalog.c, or JOB_IDENTIFY_ONLY */
    size_t parameter;
    size_t steps; /* from --steps, or 0 */
    trace trace;  /* the worker points `events` at the array below */
    answer answer;
    trace_event events[];
} job;

enum { JOB_IDENTIFY_ONLY = -1 };

/* In a worker: maps the job for the rest of the process. Every page is made resident now, so that
 * reading the trace adds no faults to a measurement. Dies on failure. */
job *job_attach(int file);

/* In a worker, on any thread: records why there is no result, and ends the process. */
__attribute__((noreturn, cold, format(printf, 2, 3))) void job_fail(status why, const char *format,
                                                                    ...);

const char *status_name(status value);

#endif
