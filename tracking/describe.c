/* Describing a live buffer, whichever producer it belongs to. */
#include "alloc/error.h"
#include "alloc/sized_struct.h"
#include "tracking/producer.h"

#include <string.h>
#include <tensalloc/observed.h>

static ta_error read_description(ta_description *ours, const ta_description *theirs) {
    static const struct struct_layout layout = {
        "ta_description", SIZE_THROUGH(ta_description, rank), sizeof(ta_description)};
    *ours = (ta_description){.struct_size = sizeof *ours};
    ta_error error = sized_struct_read(&layout, ours, theirs);
    if (error != TA_OK) {
        return error;
    }
    if (ours->flags & ~(uint64_t)(TA_DESCRIBE_UNKNOWN_ONLY | TA_DESCRIBE_FROM_NOW_ON)) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "the description has unknown flags");
    }
    if (!ours->shape && ours->rank > 0) {
        return error_null_argument("ta_describe_memory", "shape");
    }
    if (ours->rank > TA_MAX_RANK) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "the rank is %zu: it may be %d at most",
                            ours->rank, TA_MAX_RANK);
    }
    for (size_t i = 0; i < ours->rank; i++) {
        if (ours->shape[i] < 0) {
            return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "extent %zu of the shape is negative",
                                i);
        }
    }
    return TA_OK;
}

/* False if there is no memory. */
static bool describe(ta_profile *profile, size_t number, const ta_description *given) {
    struct analysis *analysis = &profile->analysis;
    const struct description *known = &analysis->buffers[number].charge.description;
    struct description merged = *known;
    if (!descriptions_merge(&analysis->descriptions, &merged, given)) {
        return false;
    }
    /* A framework may describe its weights again in every step, which should not fill the trace. */
    if (memcmp(&merged, known, sizeof merged) != 0) {
        bool from_now_on = given->flags & TA_DESCRIBE_FROM_NOW_ON;
        analysis_describe(analysis, number, merged, from_now_on);
        TRACE(profile, RECORD_DESCRIBE, number, merged.role, merged.name, merged.dtype,
              merged.shape, merged.module, from_now_on);
    }
    return true;
}

/* Returns the code of a failure, and leaves it to the caller to set the error. */
static ta_error describe_all_at(const void *address, const ta_description *given) {
    ta_error error = TA_ERROR_INVALID_ARGUMENT;
    for (const struct producer *producer = producers_first(); producer; producer = producer->next) {
        const struct buffer *buffer = buffer_map_find(producer->buffers, address);
        if (buffer) {
            FOR_EACH_ACTIVE(profile) {
                size_t number = buffer_number(buffer, profile->column);
                if (is_counted(number) && !describe(profile, number, given)) {
                    return TA_ERROR_OUT_OF_MEMORY;
                }
            }
            error = TA_OK;
        }
    }
    return error;
}

ta_error ta_describe_memory(const void *address, const ta_description *description) {
    if (!address) {
        return error_null_argument(__func__, "address");
    }
    ta_description given;
    ta_error error = read_description(&given, description);
    if (error != TA_OK || !profile_now() || profiler_is_entered()) {
        return error;
    }
    profiler_enter();
    error = profile_now() ? describe_all_at(address, &given) : TA_OK;
    profiler_leave();
    if (error == TA_ERROR_OUT_OF_MEMORY) {
        no_memory_for("a description");
    } else if (error != TA_OK) {
        ta_set_error(error, "no observed or profiled buffer starts at %p", address);
    }
    return error;
}

void ta_describe_the_rest(void) {
    profiler_enter();
    FOR_EACH_ACTIVE(profile) {
        if (!profile->analysis.has_complete_roles) {
            profile->analysis.has_complete_roles = true;
            TRACE(profile, RECORD_ROLES_COMPLETE, 0);
        }
    }
    profiler_leave();
}
