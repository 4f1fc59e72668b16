/* Patterns that make an allocator hold more than is alive. Every page is touched. */
#include "stats.h"
#include "support.h"
#include "worker/meter.h"
#include "workloads/ledger.h"
#include "workloads/workload.h"

/* Takes buffers of random sizes until `live` bytes are alive. */
static void fill(ledger *book, size_t live, size_t low, size_t high) {
    while (book->live < live) {
        ledger_take(book, random_size(&book->seed, low, high));
    }
}

static void drop_all(ledger *book) {
    for (size_t i = 0; i < book->count; i++) {
        if (book->buffers[i].address) {
            ledger_drop(book, &book->buffers[i]);
        }
    }
}

/* ---- The peak ---- */

/* A key-value cache grown by concatenation. The small buffers that each step keeps land between the
 * old copies, so the holes that those leave cannot merge. */
static void run_growing(const heap *subject, const job *request, double *values) {
    enum { CACHES = 4, STEPS = 40 };
    (void)request;
    ledger book = ledger_open(subject);
    ledger_entry *caches[CACHES] = {NULL};
    for (size_t step = 1; step <= STEPS; step++) {
        for (size_t i = 0; i < CACHES; i++) {
            ledger_entry *grown = ledger_take(&book, step * MIB);
            ledger_take(&book, KIB);
            ledger_take(&book, 64 * KIB);
            if (caches[i]) {
                ledger_drop(&book, caches[i]);
            }
            caches[i] = grown;
        }
    }
    ledger_report_peak(&book, values);
}

const workload growing_buffers = {
    .run = run_growing,
    .metrics = PEAK_METRICS,
    .times_fresh_pages = true,
};

static void run_phases(const heap *subject, const job *request, double *values) {
    enum { ONE_SURVIVOR_IN = 50 };
    static const size_t ranges[][2] = {
        {64 * KIB, 256 * KIB}, {4 * MIB, 16 * MIB}, {4 * KIB, 32 * KIB}, {512 * KIB, 2 * MIB}};
    ledger book = ledger_open(subject);
    for (size_t phase = 0; phase < COUNT_OF(ranges); phase++) {
        size_t first = book.count;
        fill(&book, request->parameter, ranges[phase][0], ranges[phase][1]);
        for (size_t i = first; i < book.count; i++) {
            if ((i - first + 1) % ONE_SURVIVOR_IN != 0) {
                ledger_drop(&book, &book.buffers[i]);
            }
        }
    }
    ledger_report_peak(&book, values);
}

const workload changing_phases = {
    .run = run_phases,
    .metrics = PEAK_METRICS,
    .times_fresh_pages = true,
};

static void run_small_then_large(const heap *subject, const job *request, double *values) {
    ledger book = ledger_open(subject);
    fill(&book, request->parameter, 256, 16 * KIB);
    drop_all(&book);
    fill(&book, request->parameter, 8 * MIB, 8 * MIB);
    ledger_report_peak(&book, values);
}

const workload small_then_large = {
    .run = run_small_then_large,
    .metrics = PEAK_METRICS,
    .times_fresh_pages = true,
};

static void run_holes(const heap *subject, const job *request, double *values) {
    ledger book = ledger_open(subject);
    while (book.live < request->parameter) {
        ledger_take(&book, 3 * MIB / 2);
        ledger_take(&book, 64 * KIB);
    }
    for (size_t i = 0; i < book.count; i += 2) {
        ledger_drop(&book, &book.buffers[i]);
    }
    fill(&book, request->parameter, 8 * MIB, 8 * MIB);
    ledger_report_peak(&book, values);
}

const workload pinned_holes = {
    .run = run_holes,
    .metrics = PEAK_METRICS,
    .times_fresh_pages = true,
};

/* ---- What stays afterwards ---- */

#define IDLE_METRICS                                                                               \
    {                                                                                              \
        {"idle_bytes", "idle", UNIT_BYTES}, { "idle_over_peak", "idle/peak", UNIT_RATIO }          \
    }

static ledger after_large_phase(const heap *subject, size_t live) {
    ledger book = ledger_open(subject);
    fill(&book, live / 8, 256, 64 * KIB);
    fill(&book, live, 64 * KIB, 32 * MIB);
    drop_all(&book);
    return book;
}

static void report_idle(const ledger *book, double *values) {
    values[0] = rss_now();
    values[1] = values[0] / (double)book->peak_live;
}

static void run_release(const heap *subject, const job *request, double *values) {
    ledger book = after_large_phase(subject, request->parameter);
    heap_release_idle(subject);
    report_idle(&book, values);
}

const workload idle_after_release = {.run = run_release, .metrics = IDLE_METRICS};

/* The trickle of calls is for the allocators that have no thread and decay only when called. */
static void run_decay(const heap *subject, const job *request, double *values) {
    enum { CALLS_IN_A_BURST = 16 };
    ledger book = after_large_phase(subject, request->parameter);
    for (uint64_t end = now() + 8 * SECOND; now() < end; sleep_for(10 * MILLISECOND)) {
        for (size_t i = 0; i < CALLS_IN_A_BURST; i++) {
            ledger_drop(&book, ledger_take(&book, random_size(&book.seed, 256, 256 * KIB)));
        }
    }
    report_idle(&book, values);
}

const workload idle_after_decay = {.run = run_decay, .metrics = IDLE_METRICS};
