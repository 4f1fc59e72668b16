/* The state that a bounded trace keeps in place of the events that it drops.
 *
 * It is the analysis itself, less the excerpts and with a coarser past. So a reader that starts
 * from it comes to the figures of the whole run. What follows from the buffers, such as who holds
 * how much, is not stored but counted again, so that no file can make the sums disagree.
 *
 * A field that is added to the analysis and is not added here starts again from zero. Stored traces
 * have the present columns, so a change to them needs a new STATE_LAYOUT, and the old one kept. */
#ifndef TRACKING_TRACE_STATE_H
#define TRACKING_TRACE_STATE_H

#include "tracking/analysis/analysis.h"
#include "tracking/trace/columns.h"

enum { STATE_LAYOUT = 1 };

/* Appends the state as records, and returns its size. If that is above `room`, the last of them
 * are left out. It allocates nothing. */
size_t state_write(const struct analysis *analysis, struct output *output, size_t room);

/* Fills an analysis that has taken no event. After a failure, that can only be destroyed. */
enum outcome state_read(struct analysis *analysis, const unsigned char *bytes, size_t size);

/* ---- Between state.c and its parts. Each writes or reads, as `columns` does. ---- */

/* state_history.c: a device's steps, timeline and readings. Each list is written with at most
 * `entries`, and the reader's rows must exist. */
enum { MAX_KEPT_ENTRIES = 2048 };
void transfer_history(struct columns *columns, const struct analysis *analysis,
                      struct device *device, size_t entries);
void transfer_holders(struct columns *columns, struct holders *holders, const struct names *names);

/* state_buffers.c: the open scopes, and the buffers that are alive or were at a peak. It follows
 * the devices, whose levels it counts. */
void transfer_scopes_and_buffers(struct columns *columns, struct analysis *analysis);

static inline void transfer_site(struct columns *columns, struct site *site,
                                 const struct places *places) {
    ID(columns, site->path, places->paths);
    for (size_t i = 0; i < LABEL_KINDS; i++) {
        ID(columns, site->labels[i], places->labels);
    }
}

#endif
