/* What the placement of a buffer costs its user: page faults, page size and cache sets. */
#include "support.h"
#include "worker/meter.h"
#include "worker/timing.h"
#include "workloads/workload.h"

enum { TIME, FAULTS, RSS };

static void run_first_touch(const heap *subject, const job *request, double *values) {
    double faults_before = page_faults();
    uint64_t start = now();
    touch_pages(heap_alloc(subject, request->parameter), request->parameter);
    values[TIME] = nanoseconds_since(start);
    values[FAULTS] = page_faults() - faults_before;
}

const workload first_touch = {
    .run = run_first_touch,
    .metrics = {[TIME] = {"time_ns", "time", UNIT_NANOSECONDS},
                [FAULTS] = {"faults", "faults", UNIT_COUNT}},
    .times_fresh_pages = true,
};

static void run_sparse_touch(const heap *subject, const job *request, double *values) {
    rss_start();
    double faults_before = page_faults();
    uint64_t start = now();
    volatile char *buffer = heap_alloc(subject, request->parameter);
    for (size_t offset = 0; offset < request->parameter; offset += 2 * MIB) {
        buffer[offset] = 1;
    }
    values[TIME] = nanoseconds_since(start);
    values[FAULTS] = page_faults() - faults_before;
    values[RSS] = rss_peak();
}

const workload sparse_touch = {
    .run = run_sparse_touch,
    .metrics = {[TIME] = {"time_ns", "time", UNIT_NANOSECONDS},
                [FAULTS] = {"faults", "faults", UNIT_COUNT},
                [RSS] = {"rss_bytes", "peak RSS", UNIT_BYTES}},
    .times_fresh_pages = true,
};

/* With more streams than a cache has ways, buffers at equal offsets evict one another. */
enum { STREAMS = 12 };

/* The vector width is written out, so that the work does not depend on how the compiler
 * vectorises. */
typedef float lanes __attribute__((vector_size(16), may_alias));

typedef struct {
    const lanes *inputs[STREAMS];
    size_t length;
    volatile lanes total;
} streams;

static void sum_streams(void *context, size_t repeats) {
    streams *kernel = context;
    for (; repeats > 0; repeats--) {
        lanes total = {0};
        for (size_t i = 0; i < kernel->length; i++) {
            lanes sum = kernel->inputs[0][i];
#pragma GCC unroll 16
            for (size_t stream = 1; stream < STREAMS; stream++) {
                sum += kernel->inputs[stream][i];
            }
            total += sum;
        }
        kernel->total = total;
    }
}

static void run_streams(const heap *subject, const job *request, double *values) {
    streams kernel = {.length = request->parameter / sizeof(lanes)};
    for (size_t stream = 0; stream < STREAMS; stream++) {
        lanes *input = heap_alloc(subject, request->parameter);
        for (size_t i = 0; i < kernel.length; i++) {
            input[i] = (lanes){1, 2, 3, 4};
        }
        kernel.inputs[stream] = input;
    }
    values[TIME] = time_one_unit(sum_streams, &kernel);
}

const workload aliased_streams = {
    .run = run_streams,
    .metrics = {{"time_ns", "the kernel", UNIT_NANOSECONDS}},
};
