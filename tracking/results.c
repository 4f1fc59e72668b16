/* The public ways to read a profile. */
#include "tracking/results.h"

#include "alloc/error.h"
#include "tracking/table/table.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <tensalloc/rows.h>
#include <tensalloc/size.h>

/* If the profile's trace lacks events, writes the reason to `flaw` and returns its code. */
static ta_error describe_flaw(const ta_profile *profile, char flaw[FLAW_BYTES]) {
    profiler_enter();
    int failure = profile->trace ? profile->trace->output.failure : 0;
    profiler_leave();
    if (failure == STATE_TOO_LARGE && profile->trace->output.part_bytes > 0) {
        (void)snprintf(flaw, FLAW_BYTES,
                       "the trace %.800s was stopped early: its state takes %s, which is over a "
                       "quarter of its limit",
                       profile->trace->path, ta_format_size(profile->trace->state_bytes).text);
        return TA_ERROR_IO;
    }
    if (failure) {
        const char *why =
            failure == EBADF
                ? "the program closed its descriptor, and the same file could not be opened again"
                : strerror(failure);
        (void)snprintf(flaw, FLAW_BYTES, "the trace %.800s was stopped early: %s",
                       profile->trace->path, why);
        return TA_ERROR_IO;
    }
    memcpy(flaw, profile->flaw, FLAW_BYTES);
    return flaw[0] ? TA_ERROR_BAD_FILE : TA_OK;
}

ta_error ta_profile_trace_status(const ta_profile *profile) {
    if (!profile) {
        return error_null_argument(__func__, "profile");
    }
    char flaw[FLAW_BYTES];
    ta_error error = describe_flaw(profile, flaw);
    return error == TA_OK ? TA_OK : ta_set_error(error, "%s", flaw);
}

/* Copies the figures into `report`, which the caller destroys even if this fails. */
static bool take_report(struct report *report, const ta_profile *profile) {
    /* Only an active profile can change. Any other is read without the lock, so that allocations
     * do not wait for its report. */
    profiler_enter();
    bool active = profile_is_active(profile);
    bool taken = active && report_take(report, &profile->analysis);
    profiler_leave();
    return active ? taken : report_take(report, &profile->analysis);
}

/* Adds what the analysis does not know. The report borrows `flaw`. */
static void add_circumstances(struct report *report, const ta_profile *profile,
                              char flaw[FLAW_BYTES]) {
    report->warning = describe_flaw(profile, flaw) == TA_OK ? NULL : flaw;
    report->rank = profile->rank;
    if (profile->flaw[0]) {
        verdict_doubt_all(&report->verdict);
    }
}

/* ---- As text ---- */

struct layout {
    char *(*write)(const struct report *, size_t, size_t, ta_label);
    size_t rows; /* or lines */
    size_t width;
    ta_label group_by;
};

/* Returns the text that `write` makes of the profile or, if `write` is NULL, that the layout does.
 */
static char *render(const char *function, const ta_profile *profile,
                    char *(*write)(const struct report *), struct layout layout) {
    if (!profile) {
        error_null_argument(function, "profile");
        return NULL;
    }
    struct report report;
    bool taken = take_report(&report, profile);
    char flaw[FLAW_BYTES];
    add_circumstances(&report, profile, flaw);
    char *text = NULL;
    if (taken) {
        text = write ? write(&report)
                     : layout.write(&report, layout.rows, layout.width, layout.group_by);
    }
    report_destroy(&report);
    return text ? text : no_memory_for("the report");
}

static char *render_table(const char *function, const ta_profile *profile, struct layout layout) {
    if ((unsigned)layout.group_by > LABEL_KINDS) {
        ta_set_error(TA_ERROR_INVALID_ARGUMENT, "%d is not a label", (int)layout.group_by);
        return NULL;
    }
    return render(function, profile, NULL, layout);
}

char *ta_profile_table(const ta_profile *profile, size_t rows, size_t width, ta_label group_by) {
    return render_table(__func__, profile, (struct layout){report_table, rows, width, group_by});
}

char *ta_profile_summary(const ta_profile *profile, size_t lines, size_t width, ta_label group_by) {
    return render_table(__func__, profile, (struct layout){report_summary, lines, width, group_by});
}

char *ta_profile_json(const ta_profile *profile) {
    return render(__func__, profile, report_json, (struct layout){0});
}

char *ta_profile_csv(const ta_profile *profile) {
    return render(__func__, profile, report_csv, (struct layout){0});
}

char *ta_profile_timeline(const ta_profile *profile) {
    return render(__func__, profile, report_timeline, (struct layout){0});
}

char *profile_current_json(const ta_profile *profile, bool is_over) {
    struct report report;
    bool taken = report_take_current(&report, &profile->analysis);
    char flaw[FLAW_BYTES];
    add_circumstances(&report, profile, flaw);
    char *text = taken ? report_current_json(&report, is_over) : NULL;
    report_destroy(&report);
    return text ? text : no_memory_for("the report");
}

/* ---- As rows ---- */

/* Returns false if the visitor asked to stop. */
static bool visit_device(const struct device_report *device, ta_row_visitor visit, void *context) {
    const ta_device_row device_row = {.struct_size = sizeof device_row,
                                      .name = device->name,
                                      .live_bytes = device->live,
                                      .peak_bytes = device->peak,
                                      .peak_step = device->peak_step,
                                      .peak_op = device->peak_op.names,
                                      .peak_op_count = device->peak_op.count};
    bool goes_on = visit(context, &device_row, NULL);
    for (size_t i = 0; goes_on && i < device->op_count; i++) {
        const struct op_figures *op = &device->ops[i];
        const ta_op_row op_row = {.struct_size = sizeof op_row,
                                  .name = op->name,
                                  .calls = op->calls,
                                  .total_bytes = op->total,
                                  .peak_bytes = op->peak,
                                  .scratch_bytes = op->scratch,
                                  .retained_bytes = op->retained,
                                  .live_at_peak_bytes = op->held_at_peak};
        goes_on = visit(context, &device_row, &op_row);
    }
    return goes_on;
}

ta_error ta_profile_visit(const ta_profile *profile, ta_row_visitor visit, void *context) {
    if (!profile || !visit) {
        return error_null_argument(__func__, profile ? "visitor" : "profile");
    }
    struct report report;
    if (!take_report(&report, profile)) {
        report_destroy(&report);
        no_memory_for("the report");
        return ta_error_code();
    }
    bool goes_on = true;
    for (size_t i = 0; goes_on && i < report.device_count; i++) {
        goes_on = visit_device(&report.devices[i], visit, context);
    }
    report_destroy(&report);
    return TA_OK;
}
