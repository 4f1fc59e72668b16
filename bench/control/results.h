/* The samples of a run, and the figures drawn from them. */
#ifndef BENCH_CONTROL_RESULTS_H
#define BENCH_CONTROL_RESULTS_H

#include "control/catalog.h"
#include "control/subject.h"

/* One case on one subject. */
typedef struct {
    bool applies; /* false if the case is not for this subject */
    status status;
    char detail[sizeof((answer){0}).detail];
    size_t rounds;
    double samples[MAX_METRICS][MAX_ROUNDS];
} cell;

typedef struct {
    case_list cases;
    subject_list subjects;
    cell *cells;
} results;

static inline cell *cell_at(const results *all, size_t case_index, size_t subject_index) {
    return &all->cells[case_index * all->subjects.count + subject_index];
}

static inline bool cell_measured(const cell *item) {
    return item->applies && item->status == STATUS_OK && item->rounds > 0;
}

typedef struct {
    double median, min, max;
    double ratio; /* to the lowest median of any peer; NAN without a peer, or if that is 0 */
    double ratio_to_pool; /* the same, to the median of the bare pool */
} figure;

/* The cell must have been measured. */
figure figure_of(const results *all, size_t case_index, size_t subject_index, size_t metric_index);

/* The metrics of the recorded traces that are summarised. */
enum { SUMMARY_METRICS = 2 };
extern const metric summary_metrics[SUMMARY_METRICS];

typedef struct {
    double geometric_mean, worst; /* of the ratios */
    const char *worst_case;
} summary;

/* Returns false unless the subject has a ratio on every recorded trace, because a mean that left
 * out the traces where it failed would look too good. */
bool summarise(const results *all, size_t subject_index, const char *key, summary *found);

#endif
