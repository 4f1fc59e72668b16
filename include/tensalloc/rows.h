/* A profile's figures as C structs, for a program that acts on them or shows them in its own way.
 *
 * They equal the fields of the same names in the JSON report, which docs/json.md defines. The
 * library makes both structs, and later releases may add fields at their ends. */
#ifndef TENSALLOC_ROWS_H
#define TENSALLOC_ROWS_H

#include <tensalloc/profiler.h>

typedef struct ta_device_row {
    size_t struct_size;
    const char *name; /* as in the report: "cpu", "pinned", "cuda:0" */
    size_t live_bytes;
    size_t peak_bytes;
    size_t peak_step;
    const char *const *peak_op; /* the scopes that were open at the peak, outermost first */
    size_t peak_op_count;
} ta_device_row;

/* All calls of the scopes with one name, on one device. What TA_PROFILE_IMPORTED leaves unknown is
 * SIZE_MAX. */
typedef struct ta_op_row {
    size_t struct_size;
    const char *name;
    size_t calls;
    size_t total_bytes;
    size_t peak_bytes;
    size_t scratch_bytes;
    size_t retained_bytes;
    size_t live_at_peak_bytes; /* its entry in the device's `live_at_peak`, or 0 */
} ta_op_row;

/* Returns true to go on, and false to stop. The rows and their strings last until it returns. */
typedef bool (*ta_row_visitor)(void *context, const ta_device_row *device, const ta_op_row *op);

/* Calls `visit` for each device with a NULL `op`, and after that for each of the device's ops,
 * highest peak first. The profile may be active, ended or read from a trace.
 *
 * The rows are a copy of the figures at one moment. `visit` runs on the calling thread with no lock
 * held, so it may allocate and may call the library, but it must not free `profile`.
 *
 * Stopping early is TA_OK too. On failure `visit` has not been called. */
TA_API ta_error ta_profile_visit(const ta_profile *profile, ta_row_visitor visit, void *context);

#endif
