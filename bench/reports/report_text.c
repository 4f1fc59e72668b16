#include "reports/report_text.h"

#include "reports/table.h"
#include "support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static char *copy(const char *text) { return formatted("%s", text); }

static char *three_digits(double value, const char *suffix) {
    return formatted("%.*f%s", value < 9.995 ? 2 : value < 99.95 ? 1 : 0, value, suffix);
}

static char *duration(double nanoseconds) {
    static const char *const units[] = {" ns", " us", " ms", " s"};
    size_t scale = 0;
    for (; nanoseconds >= 999.5 && scale + 1 < COUNT_OF(units); scale++) {
        nanoseconds /= 1000;
    }
    return three_digits(nanoseconds, units[scale]);
}

static char *quantity(double value, unit kind) {
    switch (kind) {
    case UNIT_NANOSECONDS:
        return duration(value);
    case UNIT_BYTES:
        return copy(ta_format_size((size_t)value).text);
    case UNIT_RATIO:
        return formatted("%.3f", value);
    case UNIT_SHARE:
        return three_digits(100 * value, "%");
    default:
        return formatted("%.0f", value);
    }
}

void print_allocators(const subject_list *subjects) {
    puts("Allocators");
    table grid = {0};
    for (size_t i = 0; i < subjects->count; i++) {
        const subject *who = &subjects->items[i];
        const identity *found = &who->probe.identity;
        table_add(&grid, ALIGN_LEFT, copy(who->name));
        if (who->probe.status == STATUS_OK) {
            table_add(&grid, ALIGN_LEFT, copy(found->version));
            table_add(&grid, ALIGN_NOTE,
                      formatted("%s, proved by %s", found->library, found->proof));
        } else {
            table_add(&grid, ALIGN_NOTE,
                      formatted("%s: %s", status_name(who->probe.status), who->probe.detail));
        }
        table_end_row(&grid);
    }
    table_flush(&grid);
}

void print_introduction(const machine *host, const subject_list *subjects) {
    printf("%s, %zu CPUs, %s of memory\n%s, transparent huge pages: %s\n",
           *host->cpu ? host->cpu : "Unknown processor", host->cpus,
           ta_format_size(host->memory_bytes).text, host->kernel,
           *host->huge_pages ? host->huge_pages : "none");
    for (size_t i = 0; i < TENSALLOC_VARIABLES; i++) {
        const char *value = getenv(tensalloc_variables[i]);
        if (value) {
            printf("%s=", tensalloc_variables[i]);
            print_text(stdout, value);
            putchar('\n');
        }
    }
    putchar('\n');
    print_allocators(subjects);
    puts("\nEach figure is the median of n rounds, then half their range, then the ratio to the "
         "best peer.\nLower is better.");
}

void print_case_names(const case_list *cases) {
    puts("Cases");
    table grid = {0};
    for (size_t i = 0; i < cases->count; i++) {
        table_add(&grid, ALIGN_LEFT, copy(cases->items[i].name));
        table_add(&grid, ALIGN_NOTE, copy(cases->items[i].description));
        table_end_row(&grid);
    }
    table_flush(&grid);
}

/* Counts and shares are shown without a ratio, because they are often near zero and it would be
 * noise. */
static void add_figure(table *grid, figure value, unit kind, size_t rounds) {
    bool compared = kind != UNIT_COUNT && kind != UNIT_SHARE;
    bool has_spread = compared && rounds > 1 && value.median > 0;
    table_add(grid, ALIGN_RIGHT, quantity(value.median, kind));
    table_add(grid, ALIGN_BESIDE,
              has_spread ? formatted("±%.0f%%", 50 * (value.max - value.min) / value.median)
                         : copy(""));
    table_add(grid, ALIGN_BESIDE,
              compared && !isnan(value.ratio) ? three_digits(value.ratio, "x") : copy(""));
}

static void add_headings(table *grid, const workload *work) {
    table_add(grid, ALIGN_LEFT, copy(""));
    table_add(grid, ALIGN_RIGHT, copy("n"));
    for (size_t m = 0; m < metric_count(work); m++) {
        table_add(grid, ALIGN_RIGHT, copy(work->metrics[m].heading));
        table_add(grid, ALIGN_BESIDE, copy(""));
        table_add(grid, ALIGN_BESIDE, copy(""));
    }
    table_end_row(grid);
}

void print_case(const results *all, size_t case_index) {
    const bench_case *what = &all->cases.items[case_index];
    const workload *work = what->workload;
    table grid = {0};
    for (size_t i = 0; i < all->subjects.count; i++) {
        const cell *item = cell_at(all, case_index, i);
        const subject *who = &all->subjects.items[i];
        if (!item->applies) {
            continue;
        }
        if (grid.count == 0) {
            putchar('\n');
            print_text(stdout, what->name);
            printf(": %s\n", what->description);
            add_headings(&grid, work);
        }
        table_add(&grid, ALIGN_LEFT, copy(who->name));
        if (cell_measured(item)) {
            table_add(&grid, ALIGN_RIGHT, formatted("%zu", item->rounds));
            for (size_t m = 0; m < metric_count(work); m++) {
                add_figure(&grid, figure_of(all, case_index, i, m), work->metrics[m].unit,
                           item->rounds);
            }
        } else if (who->probe.status != STATUS_OK) {
            table_add(&grid, ALIGN_NOTE, copy(status_name(item->status))); /* explained above */
        } else {
            table_add(&grid, ALIGN_NOTE,
                      formatted("%s: %s", status_name(item->status), item->detail));
        }
        table_end_row(&grid);
    }
    table_flush(&grid);
}

static void print_summary_of(const results *all, const metric *measure) {
    table grid = {0};
    for (size_t i = 0; i < all->subjects.count; i++) {
        summary found;
        if (!summarise(all, i, measure->key, &found)) {
            continue;
        }
        if (grid.count == 0) {
            printf("\n%s on the traces, against the fastest peer on each\n", measure->heading);
            table_add(&grid, ALIGN_LEFT, copy(""));
            table_add(&grid, ALIGN_RIGHT, copy("geometric mean"));
            table_add(&grid, ALIGN_RIGHT, copy("worst"));
            table_end_row(&grid);
        }
        table_add(&grid, ALIGN_LEFT, copy(all->subjects.items[i].name));
        table_add(&grid, ALIGN_RIGHT, three_digits(found.geometric_mean, "x"));
        table_add(&grid, ALIGN_RIGHT, three_digits(found.worst, "x"));
        table_add(&grid, ALIGN_NOTE, copy(found.worst_case));
        table_end_row(&grid);
    }
    table_flush(&grid);
}

/* The index of the metric that stands for a case's speed, or metric_count if it has none. */
static size_t main_time(const workload *work) {
    size_t m = 0;
    while (m < metric_count(work) && (work->metrics[m].unit != UNIT_NANOSECONDS ||
                                      strcmp(work->metrics[m].key, "cold_ns") == 0)) {
        m++;
    }
    return m;
}

static void print_adapter_cost(const results *all, size_t subject_index) {
    table grid = {0};
    for (size_t i = 0; i < all->cases.count; i++) {
        const bench_case *what = &all->cases.items[i];
        size_t m = main_time(what->workload);
        if (m == metric_count(what->workload) || !cell_measured(cell_at(all, i, subject_index))) {
            continue;
        }
        figure value = figure_of(all, i, subject_index, m);
        if (isnan(value.ratio_to_pool)) {
            continue;
        }
        if (grid.count == 0) {
            printf("\nThe path that frameworks take, %s\n",
                   all->subjects.items[subject_index].name);
            table_add(&grid, ALIGN_LEFT, copy(""));
            table_add(&grid, ALIGN_LEFT, copy(""));
            table_add(&grid, ALIGN_RIGHT, copy("over the bare pool"));
            table_add(&grid, ALIGN_RIGHT, copy("over the best peer"));
            table_end_row(&grid);
        }
        table_add(&grid, ALIGN_LEFT, copy(what->name));
        table_add(&grid, ALIGN_LEFT, copy(what->workload->metrics[m].heading));
        table_add(&grid, ALIGN_RIGHT, three_digits(value.ratio_to_pool, "x"));
        table_add(&grid, ALIGN_RIGHT,
                  isnan(value.ratio) ? copy("") : three_digits(value.ratio, "x"));
        table_end_row(&grid);
    }
    table_flush(&grid);
}

void print_summary(const results *all) {
    for (size_t i = 0; i < all->subjects.count; i++) {
        if (all->subjects.items[i].role == ROLE_ADAPTER) {
            print_adapter_cost(all, i);
        }
    }
    for (size_t i = 0; i < SUMMARY_METRICS; i++) {
        print_summary_of(all, &summary_metrics[i]);
    }
}
