#include "tracking/profile.h"

#include "alloc/error.h"
#include "alloc/sized_struct.h"
#include "tracking/clock.h"
#include "tracking/producer.h"
#include "tracking/sample.h"
#include "tracking/scope.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

static void before_fork(void) { profiler_enter(); }

static void after_fork_in_parent(void) {
    FOR_EACH_ACTIVE(profile) { sample_note_fork(profile); }
    profiler_leave();
}

static void after_fork_in_child(void) {
    scope_stacks_clear(true);
    FOR_EACH_ACTIVE(profile) {
        sample_forget_parent(profile);
        if (profile->trace) {
            output_abandon(&profile->trace->output);
        }
    }
    profiler_leave();
}

AT_LOAD(FORK_ORDER_PROFILER) static void register_fork_handlers(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

ta_profile *profile_new(void) {
    ta_profile *profile = calloc(1, sizeof *profile);
    if (profile && !analysis_init(&profile->analysis)) {
        analysis_destroy(&profile->analysis);
        free(profile);
        profile = NULL;
    }
    if (!profile) {
        return no_memory_for("a profile");
    }
    profile->rank = -1;
    return profile;
}

/* ---- The list of active profiles. These need the lock. ---- */

/* Column 0 is for the profile without TA_PROFILE_ALONGSIDE. False, with the error set, if a profile
 * with these flags may not begin now. */
static bool find_column(uint64_t flags, size_t *column) {
    bool is_taken[MAX_ACTIVE_PROFILES] = {0};
    FOR_EACH_ACTIVE(profile) { is_taken[profile->column] = true; }
    if (!(flags & TA_PROFILE_ALONGSIDE)) {
        *column = 0;
        if (is_taken[0]) {
            ta_set_error(TA_ERROR_INVALID_STATE, "a profile is already active: end it first");
        }
        return !is_taken[0];
    }
    for (*column = 1; *column < MAX_ACTIVE_PROFILES; ++*column) {
        if (!is_taken[*column]) {
            return true;
        }
    }
    ta_set_error(TA_ERROR_INVALID_STATE, "%d profiles run alongside already, which is the most",
                 MAX_ACTIVE_PROFILES - 1);
    return false;
}

static void list_as_active(ta_profile *profile) {
    ta_profile *first = profile_now();
    if (first && first->column == 0) {
        profile->next_active = first->next_active;
        first->next_active = profile;
    } else {
        profile->next_active = first;
        atomic_store(&active_profile, profile);
    }
}

static void unlist(const ta_profile *profile) {
    if (profile_now() == profile) {
        atomic_store(&active_profile, profile->next_active);
    }
    FOR_EACH_ACTIVE(other) {
        if (other->next_active == profile) {
            other->next_active = profile->next_active;
        }
    }
}

/* ---- Beginning and ending ---- */

static bool read_options(ta_profile_options *ours, const ta_profile_options *theirs) {
    static const struct struct_layout layout = {
        "ta_profile_options", SIZE_THROUGH(ta_profile_options, rank), sizeof(ta_profile_options)};
    *ours = (ta_profile_options)TA_PROFILE_OPTIONS_INIT;
    if (theirs && sized_struct_read(&layout, ours, theirs) != TA_OK) {
        return false;
    }
    uint64_t unknown =
        ours->flags & ~(uint64_t)(TA_PROFILE_IN_JOB | TA_PROFILE_ONLY_NEW | TA_PROFILE_UNTIMED |
                                  TA_PROFILE_IMPORTED | TA_PROFILE_ALONGSIDE);
    if (unknown) {
        ta_set_error(TA_ERROR_INVALID_ARGUMENT, "the flags %#" PRIx64 " are unknown", unknown);
        return false;
    }
    if (ours->trace_limit > 0 && !ours->trace_path) {
        ta_set_error(TA_ERROR_INVALID_ARGUMENT, "a trace limit is given, but no trace");
        return false;
    }
    if (ours->trace_limit > 0 && ours->trace_limit < TA_MIN_TRACE_LIMIT) {
        ta_set_error(TA_ERROR_INVALID_ARGUMENT,
                     "the trace limit is %" PRIu64 " bytes: it must be %d KiB or more",
                     ours->trace_limit, TA_MIN_TRACE_LIMIT / 1024);
        return false;
    }
    if (ours->rank < -1) {
        ta_set_error(TA_ERROR_INVALID_ARGUMENT, "the rank is %d: it must be -1 or more",
                     ours->rank);
    }
    return ours->rank >= -1;
}

static bool activate(ta_profile *profile) {
    profiler_enter();
    bool taken = !find_column(profile->flags, &profile->column);
    if (!taken && profile->rank >= 0) {
        TRACE(profile, RECORD_RANK, (uint64_t)profile->rank);
    }
    if (!taken && profile->analysis.is_imported) {
        TRACE(profile, RECORD_IMPORTED, 0);
    }
    clock_start(profile);
    bool begun = !taken && producers_join(profile);
    if (begun) {
        list_as_active(profile);
        sample_first(profile);
    }
    producers_follow_profiles();
    profiler_leave();
    return begun;
}

ta_profile *ta_profile_begin(const ta_profile_options *options) {
    ta_profile_options chosen;
    if (!read_options(&chosen, options)) {
        return NULL;
    }
    /* activate checks this again under the lock. Checking it here as well keeps a profile that will
     * be refused from replacing its trace file. The lock keeps a malloc that reports its buffers
     * from counting the profile's own tables. */
    profiler_enter();
    size_t column = 0;
    ta_profile *profile = find_column(chosen.flags, &column) ? profile_new() : NULL;
    profiler_leave();
    if (!profile) {
        return NULL;
    }
    profile->rank = chosen.rank;
    profile->flags = chosen.flags;
    profile->analysis.is_imported = chosen.flags & TA_PROFILE_IMPORTED;
    if (chosen.trace_path) {
        profile->trace = trace_writer_new(&chosen, &profile->analysis);
    }
    if ((chosen.trace_path && !profile->trace) || !activate(profile)) {
        ta_profile_free(profile);
        return NULL;
    }
    return profile;
}

ta_error ta_profile_step(ta_profile *profile) {
    if (!profile) {
        return error_null_argument(__func__, "profile");
    }
    sample_unless_recent();
    profiler_enter();
    bool active = profile_is_active(profile);
    if (active) {
        clock_read(profile);
        analysis_step(&profile->analysis);
        TRACE(profile, RECORD_STEP, 0);
    }
    profiler_leave();
    return active ? TA_OK : ta_set_error(TA_ERROR_INVALID_STATE, "the profile has ended");
}

ta_error ta_profile_set_time(ta_profile *profile, uint64_t nanoseconds) {
    if (!profile) {
        return error_null_argument(__func__, "profile");
    }
    profiler_enter();
    bool allowed = profile_is_active(profile) && profile->analysis.is_imported;
    if (allowed) {
        analysis_set_time(&profile->analysis, nanoseconds);
    }
    profiler_leave();
    return allowed ? TA_OK
                   : ta_set_error(TA_ERROR_INVALID_STATE,
                                  "only an active profile with TA_PROFILE_IMPORTED takes a time");
}

static ta_error note_unseen(ta_profile *profile, struct name_key text) {
    bool is_new = false;
    if (!analysis_note_unseen(&profile->analysis, text, &is_new)) {
        no_memory_for("a note");
        return TA_ERROR_OUT_OF_MEMORY;
    }
    if (is_new && profile->trace) {
        trace_write(
            profile->trace,
            &(struct record){.type = RECORD_UNSEEN, .fields = {text.length}, .text = text.text});
    }
    return TA_OK;
}

ta_error ta_profile_note_unseen(const char *what) {
    if (!what) {
        return error_null_argument(__func__, "text");
    }
    if (!what[0]) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "the note of unseen memory is empty");
    }
    profiler_enter();
    ta_error error = TA_OK;
    FOR_EACH_ACTIVE(profile) {
        error = note_unseen(profile, name_key_of(what)) == TA_OK ? error : TA_ERROR_OUT_OF_MEMORY;
    }
    profiler_leave();
    return error;
}

void ta_profile_end(ta_profile *profile) {
    profiler_enter();
    if (profile_is_active(profile)) {
        sample_last(profile);
        clock_read(profile);
        analysis_end(&profile->analysis);
        TRACE(profile, RECORD_END, 0);
        if (profile->trace) {
            output_close(&profile->trace->output);
        }
        unlist(profile);
        scope_stacks_forget(profile);
        producers_follow_profiles();
        if (!profile_now()) {
            scope_stacks_clear(false);
            scope_free_spare_handles();
        }
    }
    profiler_leave();
}

void ta_profile_free(ta_profile *profile) {
    if (!profile) {
        return;
    }
    ta_profile_end(profile);
    if (profile->trace) {
        trace_writer_free(profile->trace);
    }
    analysis_destroy(&profile->analysis);
    free(profile);
}
