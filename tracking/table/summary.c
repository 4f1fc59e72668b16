/* The table that fits one screen: the answer first, and then as many rows as there is room for. */
#include "tracking/table/table.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_LINES = 40 };

/* The rows of each list. */
struct plan {
    size_t roles, largest, leaks, advice, holders, ops;
};

/* The first that fits is taken, or else the last. Lists that explain the peak stay longest. */
static const struct plan plans[] = {
    {8, 6, 6, 4, 12, 12}, {8, 5, 4, 4, 8, 8}, {6, 5, 3, 3, 6, 6}, {6, 4, 3, 3, 4, 4},
    {6, 4, 2, 3, 3, 3},   {5, 3, 2, 2, 3, 2}, {5, 3, 2, 2, 3, 0}, {5, 3, 1, 2, 0, 0},
    {4, 2, 1, 1, 0, 0},   {3, 1, 1, 1, 0, 0}, {3, 0, 1, 1, 0, 0}, {3, 0, 1, 0, 0, 0},
};

static void write_lists(struct table *table, const struct device_report *device, struct plan plan) {
    const struct report *report = table->report;
    /* Whoever chose a grouping wants that list most, and without roles it is the answer. */
    if (table->group_by != TA_LABEL_NONE) {
        plan.roles = plan.holders > 0 ? plan.roles : 0;
        plan.holders = max_size(plan.holders + plan.ops, 4);
        plan.ops = 0;
    } else if (ran_out(device)) {
        plan.holders = 0; /* the failure has its own list of them */
    } else if (!has_roles(device)) {
        plan.holders = max_size(plan.holders, plan.largest > 1 ? 3 : 1);
    }
    table_fit_names(table, device, max_size(plan.holders, plan.leaks));
    write_roles(table, device, plan.roles);
    write_largest(table, device, plan.largest);
    for (const struct device_report *each = NULL; (each = next_device(report, each));) {
        table_fit_names(table, each, max_size(plan.holders, plan.leaks));
        write_leaks(table, each, plan.leaks);
    }
    table_fit_names(table, device, max_size(plan.holders, plan.leaks));
    write_advice(table, device, plan.advice);
    write_holders(table, device, plan.holders);
    write_outermost_ops(table, device, plan.ops);
}

/* Those that ended the run, or else those that the program went on from. */
static void write_failures(struct table *table, bool ended_run, size_t rows) {
    for (const struct device_report *each = NULL; (each = next_device(table->report, each));) {
        if (ran_out(each) == ended_run) {
            table_fit_names(table, each, rows);
            write_failure(table, each, rows);
        }
    }
}

static char *write_summary(struct table table, struct plan plan) {
    const struct report *report = table.report;
    const struct device_report *first = main_device(report);
    write_failures(&table, true,
                   first && has_roles(first) ? plan.holders : max_size(plan.holders, 3));
    begin_section(&table);
    text_printf(&table.out, "%s", first ? "" : "No allocations were seen.\n");
    for (const struct device_report *each = NULL; (each = next_device(report, each));) {
        write_peak(&table, each);
    }
    report_write_opening(&table.out, report, table.width);
    write_failures(&table, false, 0);
    if (first) {
        write_lists(&table, first, plan);
    }
    write_ending(&table);
    return text_finish(&table.out);
}

static size_t count_lines(const char *text) {
    size_t count = 0;
    for (; (text = strchr(text, '\n')); text++) {
        count++;
    }
    return count;
}

char *report_summary(const struct report *report, size_t lines, size_t width, ta_label group_by) {
    struct table table = table_new(report, width, group_by);
    table.is_summary = true;
    char *text = NULL;
    for (size_t i = 0; i < sizeof plans / sizeof *plans; i++) {
        free(text);
        text = write_summary(table, plans[i]);
        if (!text || count_lines(text) <= (lines ? lines : DEFAULT_LINES)) {
            break;
        }
    }
    return text;
}
