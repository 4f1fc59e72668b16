#include "control/results.h"

#include "stats.h"

#include <math.h>
#include <string.h>

const metric summary_metrics[SUMMARY_METRICS] = {
    {"call_ns", "Time a call", UNIT_NANOSECONDS},
    {"warm_ns", "Warm pass", UNIT_NANOSECONDS},
};

static figure order_statistics(const cell *item, size_t metric_index) {
    double sorted[MAX_ROUNDS];
    memcpy(sorted, item->samples[metric_index], sizeof sorted);
    double median = median_of(sorted, item->rounds);
    return (figure){median, sorted[0], sorted[item->rounds - 1], NAN, NAN};
}

/* The ratio of `median` to the lowest median among the subjects that have the role. */
static double ratio_to(role others, double median, const results *all, size_t case_index,
                       size_t metric_index) {
    double best = NAN;
    for (size_t i = 0; i < all->subjects.count; i++) {
        const cell *other = cell_at(all, case_index, i);
        if (all->subjects.items[i].role == others && cell_measured(other)) {
            best = fmin(best, order_statistics(other, metric_index).median);
        }
    }
    return best > 0 ? median / best : NAN;
}

figure figure_of(const results *all, size_t case_index, size_t subject_index, size_t metric_index) {
    figure own = order_statistics(cell_at(all, case_index, subject_index), metric_index);
    own.ratio = ratio_to(ROLE_PEER, own.median, all, case_index, metric_index);
    own.ratio_to_pool = ratio_to(ROLE_HOST, own.median, all, case_index, metric_index);
    return own;
}

bool summarise(const results *all, size_t subject_index, const char *key, summary *found) {
    *found = (summary){0};
    double log_sum = 0;
    size_t traces = 0;
    for (size_t i = 0; i < all->cases.count; i++) {
        const bench_case *item = &all->cases.items[i];
        for (size_t m = 0; item->recorded && m < metric_count(item->workload); m++) {
            if (strcmp(item->workload->metrics[m].key, key) != 0) {
                continue;
            }
            bool measured = cell_measured(cell_at(all, i, subject_index));
            double ratio = measured ? figure_of(all, i, subject_index, m).ratio : NAN;
            if (isnan(ratio)) {
                return false;
            }
            if (traces == 0 || ratio > found->worst) {
                found->worst = ratio;
                found->worst_case = item->name;
            }
            log_sum += log(ratio);
            traces++;
        }
    }
    found->geometric_mean = traces ? exp(log_sum / (double)traces) : NAN;
    return traces > 0;
}
