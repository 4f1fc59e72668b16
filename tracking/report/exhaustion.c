/* What is said of a request that ran out of memory: in its error message, and in reports. */
#include "tracking/report/report.h"
#include "tracking/report/text.h"

/* The largest holder that ranks below `previous`; its `bytes` are 0 if there is none. */
static struct holding next_holder(const struct analysis *analysis, const struct device *device,
                                  struct holding previous) {
    struct holding best = {"", 0};
    for (name_id id = device->first_holder; id != NO_NAME; id = device->rows[id].next_holder) {
        struct holding holding = {names_text(&analysis->places.names, id), device->rows[id].held};
        if (compare_holdings(&previous, &holding) < 0 && compare_holdings(&holding, &best) < 0) {
            best = holding;
        }
    }
    return best;
}

void report_exhaustion(char *text, size_t size, const struct analysis *analysis,
                       const struct device *device, const struct scope *scope) {
    enum { HOLDERS = 5, NAME_COLUMNS = 80 };
    struct text out = text_in(text, size);
    if (scope) {
        text_printf(&out, "; in ");
        name_id holder = scope_holder(scope)->name;
        if (holder != scope->name) {
            text_name(&out, without_engine(names_text(&analysis->places.names, holder)),
                      NAME_COLUMNS);
            text_printf(&out, " > ");
        }
        text_name(&out, without_engine(names_text(&analysis->places.names, scope->name)),
                  NAME_COLUMNS);
    }
    struct holding holder = {"", SIZE_MAX};
    for (int i = 0; i < HOLDERS; i++) {
        holder = next_holder(analysis, device, holder);
        if (holder.bytes == 0) {
            break;
        }
        text_printf(&out, i == 0 ? "; largest holders: " : ", ");
        text_name(&out, without_engine(holder.name), NAME_COLUMNS);
        text_printf(&out, " %s", report_size(holder.bytes).text);
    }
}

static void describe_headroom(struct text *out, const struct headroom *headroom) {
    text_printf(
        out,
        "Its allocator had reserved %s, of which %s was in live tensors and %s was idle. It "
        "could have had %s more",
        report_size(headroom->reserved).text, report_size(headroom->live).text,
        report_size(headroom_idle(headroom)).text, report_size(headroom->free).text);
    if (headroom->capacity > 0) {
        text_printf(out, ", of the %s that it may use", report_size(headroom->capacity).text);
    }
    if (headroom_taken_by_others(headroom) > 0) {
        text_printf(out, "; others had taken %s",
                    report_size(headroom_taken_by_others(headroom)).text);
    }
    text_printf(out, ". ");
}

static const char *describe_cause(const struct failure *failure) {
    switch (failure_cause(failure)) {
    case CAUSE_REQUEST:
        return "The cause is the request itself, which would not fit with nothing else alive.";
    case CAUSE_LIVE_BUFFERS:
        return failure_would_fit(failure)
                   ? "The cause is live tensors. What they left would have been enough in one "
                     "piece, but is too little to last."
                   : "The cause is live tensors, which left too little for it.";
    case CAUSE_FRAGMENTATION:
        return "The cause is fragmentation: there was enough memory, but not in one piece that "
               "this "
               "request could use. Idle memory lies between tensors, or is kept for a graph or a "
               "private pool.";
    case CAUSE_OTHER_USERS:
        return "The cause is memory that others had taken: other processes on the device, or other "
               "libraries in this one.";
    default:
        return failure->bytes <= failure->headroom.free
                   ? "The cause is not known, since that is enough. The allocator may have a "
                     "limit, "
                     "or may have needed a larger piece than the request."
                   : "The request would not have fitted with no tensor alive. Either it is larger "
                     "than the device, or others had taken too much of that.";
    }
}

void report_explain_failure(struct text *out, const struct failure *failure) {
    if (failure->headroom.is_known) {
        describe_headroom(out, &failure->headroom);
        text_printf(out, "%s", describe_cause(failure));
    }
    if (failure_cause(failure) == CAUSE_FRAGMENTATION) {
        const struct headroom *headroom = &failure->headroom;
        text_printf(out,
                    " Live tensors and this request come to %.0f%% of what it could have, and the "
                    "program may need more later on.",
                    100 * ((double)headroom->live + (double)failure->bytes) /
                        ((double)headroom->reserved + (double)headroom->free));
    }
}
