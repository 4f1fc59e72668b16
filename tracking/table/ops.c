/* How much each op needed. */
#include "tracking/table/table.h"

#include <stdio.h>
#include <string.h>

/* The ops are sorted by peak, so those that allocated nothing come last. */
static size_t allocating_ops(const struct device_report *device) {
    size_t count = 0;
    while (count < device->op_count && device->ops[count].total > 0) {
        count++;
    }
    return count;
}

static void write_calls(struct table *table, size_t calls) {
    if (calls < 100000000) {
        text_printf(&table->out, "%*zu", CALLS_COLUMNS, calls);
    } else {
        text_printf(&table->out, "%*zuM", CALLS_COLUMNS - 1, calls / 1000000);
    }
}

static void write_op_name(struct table *table, const char *op) {
    char name[MAX_NAME_BYTES + sizeof ENGINE_MARK];
    const char *node = without_engine(op);
    (void)snprintf(name, sizeof name, "%s%s", node, node == op ? "" : ENGINE_MARK);
    write_name(table, name);
}

static void write_figures(struct table *table, const struct call_figures *figures) {
    write_size(table, figures->peak);
    write_size(table, figures->scratch);
    write_size(table, figures->retained);
}

static void write_headings(struct table *table, const char *names, bool with_calls) {
    text_printf(&table->out, "\n");
    write_name(table, names);
    text_printf(&table->out, "%*s", with_calls ? CALLS_COLUMNS : 0, with_calls ? "calls" : "");
    text_printf(&table->out, "%*s%*s%*s", SIZE_COLUMNS, "peak", SIZE_COLUMNS, "scratch",
                SIZE_COLUMNS, "retained");
}

void write_ops(struct table *table, const struct device_report *device, size_t rows) {
    size_t count = allocating_ops(device);
    if (count == 0) {
        return;
    }
    bool knows_calls = !table->report->is_imported;
    bool with_total = table_shows_totals(table) || !knows_calls;
    if (knows_calls) {
        write_headings(table, "op", true);
    } else {
        text_printf(&table->out, "\n");
        write_name(table, "op");
    }
    text_printf(&table->out, "%*s\n", with_total ? SIZE_COLUMNS : 0, with_total ? "total" : "");
    for (size_t i = 0; i < min_size(count, rows); i++) {
        const struct op_figures *op = &device->ops[i];
        write_op_name(table, op->name);
        if (knows_calls) {
            write_calls(table, op->calls);
            write_figures(table, &(struct call_figures){op->peak, op->scratch, op->retained});
        }
        if (with_total) {
            write_size(table, op->total);
        }
        text_printf(&table->out, "\n");
    }
    if (count > rows) {
        text_printf(&table->out, "... and %zu more\n", count - rows);
    }
    if (!knows_calls) {
        text_printf(&table->out, "Each op's calls, peak, scratch and retained are unknown.\n");
    }
}

/* By the peak of their outermost calls, and then as they stand in the report. */
static bool ranks_before(const struct op_figures *a, const struct op_figures *b) {
    return a->outermost.peak != b->outermost.peak ? a->outermost.peak > b->outermost.peak : a < b;
}

void write_outermost_ops(struct table *table, const struct device_report *device, size_t rows) {
    const struct op_figures *last = NULL;
    for (size_t row = 0; row < rows && !table->report->is_imported; row++) {
        const struct op_figures *next = NULL;
        for (size_t i = 0; i < device->op_count; i++) {
            const struct op_figures *op = &device->ops[i];
            bool is_left = !last || ranks_before(last, op);
            next = is_left && (!next || ranks_before(op, next)) ? op : next;
        }
        if (!next || is_too_small(table, device, next->outermost.peak)) {
            return;
        }
        if (!last) {
            write_headings(table, "op, in one call", false);
            text_printf(&table->out, "\n");
        }
        write_name(table, next->name);
        write_figures(table, &next->outermost);
        text_printf(&table->out, "\n");
        last = next;
    }
}
