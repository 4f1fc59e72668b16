/* The public ways to read a profile. */
#include "alloc/error.h"
#include "tracking/profiler.h"
#include "tracking/report/report.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* Writes why the trace lacks events, if it does. */
static ta_error describe_flaw(const ta_profile *profile, char flaw[FLAW_BYTES]) {
    lock_acquire(&profiler_lock);
    int failure = profile->trace ? profile->trace->output.failure : 0;
    lock_release(&profiler_lock);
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

struct layout {
    size_t rows;
    size_t width;
    ta_label group_by;
};

/* Gives the table in `layout`, unless there is a `write`. */
static char *render(const char *function, const ta_profile *profile,
                    char *(*write)(const struct report *), struct layout layout) {
    if (!profile) {
        error_null_argument(function, "profile");
        return NULL;
    }
    struct report report;
    lock_acquire(&profiler_lock);
    /* Only the active one changes, and allocations should not wait for the others' reports. */
    bool active = profile_now() == profile;
    bool taken = active && report_take(&report, &profile->analysis);
    lock_release(&profiler_lock);
    taken = active ? taken : report_take(&report, &profile->analysis);

    char flaw[FLAW_BYTES];
    report.warning = describe_flaw(profile, flaw) == TA_OK ? NULL : flaw;
    report.rank = profile->rank;
    char *text = NULL;
    if (taken) {
        text = write ? write(&report)
                     : report_table(&report, layout.rows, layout.width, layout.group_by);
    }
    report_destroy(&report);
    return text ? text : no_memory_for("the report");
}

char *ta_profile_table(const ta_profile *profile, size_t rows, size_t width, ta_label group_by) {
    if ((unsigned)group_by > LABEL_KINDS) {
        ta_set_error(TA_ERROR_INVALID_ARGUMENT, "%d is not a label", (int)group_by);
        return NULL;
    }
    return render(__func__, profile, NULL, (struct layout){rows, width, group_by});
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
