/* Writes down the events that an analysis has just taken. The caller does the locking. */
#ifndef TRACKING_TRACE_WRITER_H
#define TRACKING_TRACE_WRITER_H

#include "tracking/analysis/analysis.h"
#include "tracking/trace/output.h"

struct trace_writer {
    struct output output;
    const struct analysis *analysis;
    /* How much of the analysis's tables the file has. */
    size_t names;
    size_t label_texts;
    size_t devices;
    size_t roles;
    size_t description_texts;
    size_t shapes;
    uint64_t time; /* of the last record that had one */
    int thread;
    int rank;
    size_t state_bytes; /* of the last state, even if that had no room */
    char path[];
};

/* NULL with the error set. */
struct trace_writer *trace_writer_new(const ta_profile_options *options,
                                      const struct analysis *analysis);
/* Closes its output too, if that is still open. */
void trace_writer_free(struct trace_writer *writer);

/* Stamps the analysis's time on the record and appends it, after any text, shape or device that is
 * new. A bounded trace may then store the analysis, which must have taken no later event. */
void trace_write(struct trace_writer *writer, struct record *record);
/* Says which thread opens the next scope. */
void trace_write_thread(struct trace_writer *writer, int thread);

static inline uint64_t scope_field(const struct scope *scope) {
    return scope ? scope->number + 1 : 0;
}

#endif
