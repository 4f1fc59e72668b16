/* The cells and lines that all parts of a table are made of. */
#include "tracking/table/table.h"

#include <string.h>

enum {
    DEFAULT_WIDTH = 100,
    NARROWEST = 60,
    /* Below this width, the total gives way to the names. */
    WIDTH_FOR_TOTAL = 90,
    LEAST_NAME_COLUMNS = 20,
    /* A row under this part of the peak would have a share of 0.0%. */
    SMALLEST_SHARE = 2000,
};

struct table table_new(const struct report *report, size_t width, ta_label group_by) {
    return (struct table){.report = report,
                          .width = width ? max_size(width, NARROWEST) : DEFAULT_WIDTH,
                          .group_by = group_by};
}

bool table_shows_totals(const struct table *table) {
    return !table->is_summary && table->width >= WIDTH_FOR_TOTAL;
}

static size_t widest_holder(struct holdings holdings, size_t rows) {
    size_t widest = 0;
    for (size_t i = 0; i < min_size(holdings.count, rows); i++) {
        widest = max_size(widest, name_columns(without_engine(holdings.items[i].name)));
    }
    return widest;
}

void table_fit_names(struct table *table, const struct device_report *device, size_t rows) {
    size_t widest = max_size(widest_holder(device->live_at_peak[table->group_by], rows),
                             widest_holder(device->failed.by_line, rows));
    widest = max_size(widest, widest_holder(device->failed.by_op, rows));
    for (size_t i = 0; i < min_size(device->leak_count, rows); i++) {
        widest = max_size(widest, name_columns(without_engine(device->leaks[i].name)));
    }
    for (size_t i = 0, listed = 0; i < device->op_count && listed < rows; i++) {
        const struct op_figures *op = &device->ops[i];
        if (table->is_summary ? !is_too_small(table, device, op->outermost.peak) : op->total > 0) {
            const char *name = without_engine(op->name);
            size_t mark = name == op->name || table->is_summary ? 0 : strlen(ENGINE_MARK);
            widest = max_size(widest, name_columns(name) + mark);
            listed++;
        }
    }
    if (!table->is_summary) {
        widest = max_size(widest, widest_holder(device->blocks_at_peak, rows));
    }
    size_t figures = (size_t)(table_shows_totals(table) ? 4 : 3) * SIZE_COLUMNS;
    size_t room = table->width - figures - (table->is_summary ? 0 : CALLS_COLUMNS);
    table->name_columns = min_size(max_size(widest, LEAST_NAME_COLUMNS), room);
}

bool is_too_small(const struct table *table, const struct device_report *device, size_t bytes) {
    return table->is_summary && bytes <= device->peak / SMALLEST_SHARE;
}

void begin_section(struct table *table) {
    text_printf(&table->out, "%s", table->out.length > 0 ? "\n" : "");
}

void write_name(struct table *table, const char *name) {
    size_t taken = text_name(&table->out, without_engine(name), table->name_columns);
    text_printf(&table->out, "%*s", (int)(table->name_columns - taken), "");
}

void write_size(struct table *table, size_t bytes) {
    text_printf(&table->out, "%*s", SIZE_COLUMNS, report_size(bytes).text);
}

void write_remark(struct table *table, const char *lead, const char *text) {
    if (text) {
        text_printf(&table->out, "%s", lead);
        text_name(&table->out, text, table->width - strlen(lead));
        text_printf(&table->out, "\n");
    }
}
