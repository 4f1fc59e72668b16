/* Samples of the process's memory, which show how much of it the profile covers. */
#ifndef TRACKING_ANALYSIS_COVERAGE_H
#define TRACKING_ANALYSIS_COVERAGE_H

#include <stddef.h>

/* What the kernel and the allocators say of the process at one moment, in bytes. */
struct sample {
    size_t rss;
    size_t peak_rss;
    size_t shared;
    size_t file;
    size_t held;    /* by the host allocators, in use or idle */
    size_t tracked; /* the analysis fills this in */
};

struct coverage {
    size_t count;
    size_t peak_rss; /* which covers the time before the profile too */
    struct sample start;
    struct sample highest; /* in what is in use; a pool keeps RSS itself level */
    struct sample end;
};

void coverage_add(struct coverage *coverage, struct sample sample);

/* How the private part of a sample's RSS divides, beyond the tracked bytes. The pool counts pages
 * that nobody has touched, so `unseen` is a lower bound. */
struct rss_parts {
    size_t pooled;
    size_t unseen;
};
struct rss_parts rss_parts_of(const struct sample *sample);

#endif
