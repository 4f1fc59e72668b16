/* The GPU allocator under test, inside a worker: on device 0, and on one stream. A worker opens
 * one, which lasts as long as the process, and uses it from one thread. */
#ifndef BENCH_WORKER_DEVICE_HEAP_H
#define BENCH_WORKER_DEVICE_HEAP_H

#include "job.h"

#include <stdbool.h>

typedef struct device_heap {
    void *(*allocate)(size_t size); /* ends the job rather than return NULL */
    void (*free)(void *buffer);
    void (*synchronise)(void);
    size_t (*used_bytes)(void); /* of the whole device, by any process */
    void (*prove)(identity *found);
    /* Only the tests' model of the driver has this. It counts the calls of one name, or of all. */
    size_t (*driver_calls)(const char *name);
} device_heap;

/* Ends the job as missing if there is no device, or no such allocator on it. */
__attribute__((returns_nonnull)) const device_heap *device_heap_open(heap_kind kind);

#endif
