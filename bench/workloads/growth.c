/* Buffers that grow by realloc, as an array does that is resized for each new row. An allocator
 * that copies at every step takes quadratic time, and holds the buffer twice. */
#include "support.h"
#include "workloads/ledger.h"

static void grow_one(const heap *subject, size_t step, size_t final_size, double *values) {
    ledger book = ledger_open(subject);
    ledger_entry array = {0};
    while (array.size < final_size) {
        ledger_grow(&book, &array, step);
    }
    ledger_report_peak(&book, values);
}

static void run_small_steps(const heap *subject, const job *request, double *values) {
    grow_one(subject, KIB, request->parameter, values);
}

const workload growth_small_steps = {
    .run = run_small_steps,
    .metrics = PEAK_METRICS,
    .times_fresh_pages = true,
};

static void run_large_steps(const heap *subject, const job *request, double *values) {
    grow_one(subject, 8 * MIB, request->parameter, values);
}

const workload growth_large_steps = {
    .run = run_large_steps,
    .metrics = PEAK_METRICS,
    .times_fresh_pages = true,
};

/* The other array and the buffers that each step keeps may take the room that an array needs. */
static void run_in_turn(const heap *subject, const job *request, double *values) {
    ledger book = ledger_open(subject);
    ledger_entry arrays[2] = {0};
    for (size_t turn = 0; arrays[turn].size < request->parameter; turn = 1 - turn) {
        ledger_grow(&book, &arrays[turn], 256 * KIB);
        ledger_take(&book, KIB);
        ledger_take(&book, 64 * KIB);
    }
    ledger_report_peak(&book, values);
}

const workload growth_in_turn = {
    .run = run_in_turn,
    .metrics = PEAK_METRICS,
    .times_fresh_pages = true,
};
