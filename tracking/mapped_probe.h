/* Finds out which kind of memory the pages of mapped buffers are.
 *
 * A page of a private file mapping becomes anonymous when it is written to, as weights are by an
 * optimizer, and a file on tmpfs counts as shared memory. Unless they are measured, such pages look
 * like memory that nobody tracks. The caller holds the profiler's lock. */
#ifndef TRACKING_MAPPED_PROBE_H
#define TRACKING_MAPPED_PROBE_H

#include "alloc/wrappers/buffer_map.h"
#include "tracking/analysis/coverage.h"

/* An entry in the list of the maps that hold mapped host buffers. */
struct mapped_source {
    struct mapped_source *next;
    const struct buffer_map *buffers;
};

void mapped_source_add(struct mapped_source *source, const struct buffer_map *buffers);
void mapped_source_remove(struct mapped_source *source);

/* The process as it was at the last probe. Zero is before the first. */
struct mapped_probe {
    size_t mapped;
    size_t unheld; /* anonymous memory beyond what the allocators hold, plus a constant */
    size_t shared;
    size_t highest_unheld;
    size_t highest_shared;
    double next_time; /* before which only a new height is worth a probe */
};

/* Updates the estimate in `pages`, if the sample shows that it may be out of date. `mapped` is the
 * bytes of the mapped buffers that the profile counts, and `column` is as in buffer_numbers.h. */
void mapped_probe_update(struct mapped_probe *probe, size_t column, const struct sample *sample,
                         size_t mapped, struct mapped_pages *pages);

#endif
