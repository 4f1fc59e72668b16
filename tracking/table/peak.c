/* Where a device's peak or its failed request was, what was alive then, and what to change. */
#include "tracking/table/table.h"

#include <string.h>

enum { MAX_HOLDERS_AT_FAILURE = 5 };

static const char *const holding_headings[] = {
    [TA_LABEL_NONE] = "alive at the peak",
    [TA_LABEL_MODULE] = "alive at the peak, by module",
    [TA_LABEL_LINE] = "alive at the peak, by line",
    [TA_LABEL_PHASE] = "alive at the peak, by phase",
    [TA_LABEL_FORWARD_OP] = "alive at the peak, by forward op",
    [TA_LABEL_LIBRARY_LINE] = "alive at the peak, by library line",
};

/* ---- Where ---- */

/* Writes the next item of a list that begins with two spaces, and returns the column after it. */
static size_t write_item(struct table *table, size_t column, const char *separator,
                         const char *lead, const char *text) {
    size_t needed = strlen(separator) + strlen(lead) + name_columns(text);
    if (column == 0 || column + needed > table->width) {
        bool is_path = strchr(separator, '>') != NULL;
        text_printf(&table->out, "%s  %s", column ? "\n" : "", column && is_path ? separator : "");
        column = 2 + (column && is_path ? strlen(separator) : 0);
    } else {
        text_printf(&table->out, "%s", separator);
        column += strlen(separator);
    }
    text_printf(&table->out, "%s", lead);
    column += strlen(lead);
    return column + text_name(&table->out, text, max_size(table->width - column, 8));
}

/* A summary keeps the outer scopes, which are the ones that a program names, and the last. */
static void write_path(struct table *table, struct name_list path) {
    enum { OUTER_SCOPES = 3 };
    size_t column = 0;
    size_t written = 0;
    for (size_t i = 0; i < path.count; i++) {
        const char *name = without_engine(path.names[i]);
        if (i > 0 && path.names[i - 1] != without_engine(path.names[i - 1]) &&
            strcmp(name, without_engine(path.names[i - 1])) == 0) {
            continue;
        }
        bool is_left_out = table->is_summary && ++written > OUTER_SCOPES && i + 1 < path.count;
        if (!is_left_out || written == OUTER_SCOPES + 1) {
            column = write_item(table, column, " > ", i ? "" : "in ", is_left_out ? "..." : name);
        }
    }
    const char *no_op = table->report->is_imported ? "  in no known op" : "  outside any op";
    text_printf(&table->out, "%s\n", path.count > 0 ? "" : no_op);
}

static void write_labels(struct table *table, const char *const *labels) {
    static const struct {
        ta_label label;
        const char *lead;
    } order[] = {{TA_LABEL_LINE, "line "},
                 {TA_LABEL_LIBRARY_LINE, "library line "},
                 {TA_LABEL_MODULE, "module "},
                 {TA_LABEL_PHASE, "phase "},
                 {TA_LABEL_FORWARD_OP, "gradient of "}};
    size_t column = 0;
    for (size_t i = 0; i < sizeof order / sizeof *order; i++) {
        const char *text = labels[order[i].label - 1];
        if (text) {
            /* Outside a summary, each has its own line. */
            size_t from = column > 0 && !table->is_summary ? table->width : column;
            column = write_item(table, from, ", ", order[i].lead, text);
        }
    }
    text_printf(&table->out, "%s", column > 0 ? "\n" : "");
}

void write_peak(struct table *table, const struct device_report *device) {
    char bytes[256];
    struct text line = text_in(bytes, sizeof bytes);
    size_t steps = table->report->steps;
    text_printf(&line, "%s: peak %s (%zu bytes)", device->name, report_size(device->peak).text,
                device->peak);
    if (device->peak_step <= steps) {
        text_printf(&line, " in step %zu of %zu", device->peak_step, steps);
    } else if (steps > 0) {
        text_printf(&line, " after step %zu, the last to end", steps);
    }
    if (device->knows_reserved) {
        text_printf(&line, "; reserved peak %s", report_size(device->peak_reserved).text);
    }
    write_paragraph(&table->out, &line, table->width);
    if (!table->is_summary || device == main_device(table->report)) {
        /* Outside a framework's ops, the line is the scope's name too. */
        const char *own_line = device->peak_labels[TA_LABEL_LINE - 1];
        bool is_only_line = own_line && device->peak_op.count == 1 &&
                            strcmp(device->peak_op.names[0], own_line) == 0;
        if (device->peak > 0 && !is_only_line) {
            write_path(table, device->peak_op);
        }
        write_labels(table, device->peak_labels);
    }
}

/* ---- Who held it ---- */

/* Lists up to `rows` of the holdings as shares of `total`, and returns the bytes that are left. */
static size_t write_shares(struct table *table, const char *heading, struct holdings holdings,
                           size_t rows, size_t total) {
    if (holdings.count == 0) {
        return total;
    }
    text_printf(&table->out, "\n");
    /* A long heading takes the place of "share", which the per cent signs say too. */
    bool is_long = strlen(heading) >= table->name_columns + CALLS_COLUMNS - strlen("share");
    size_t columns = table->name_columns + CALLS_COLUMNS - (is_long ? 0 : strlen("share"));
    text_printf(&table->out, "%-*s%s%*s\n", (int)columns, heading, is_long ? "" : "share",
                SIZE_COLUMNS, "bytes");
    size_t rest = total;
    for (size_t i = 0; i < min_size(holdings.count, rows); i++) {
        const struct holding *holding = &holdings.items[i];
        unsigned permille = (unsigned)(1000.0 * (double)holding->bytes / (double)total + .5);
        write_name(table, holding->name);
        text_printf(&table->out, "%*u.%u%%", CALLS_COLUMNS - 3, permille / 10, permille % 10);
        write_size(table, holding->bytes);
        text_printf(&table->out, "\n");
        rest -= holding->bytes;
    }
    return rest;
}

static void write_holdings(struct table *table, const struct device_report *device,
                           const char *heading, struct holdings holdings, size_t rows) {
    size_t shown = min_size(rows, holdings.count);
    while (shown > 0 && is_too_small(table, device, holdings.items[shown - 1].bytes)) {
        shown--;
    }
    /* One more row takes no more room than the line which says that it is missing. */
    if (shown > 0 && shown + 1 == holdings.count && table->is_summary &&
        !is_too_small(table, device, holdings.items[shown].bytes)) {
        shown++;
    }
    if (shown == 0) {
        return;
    }
    size_t rest = write_shares(table, heading, holdings, shown, device->peak);
    if (shown < holdings.count && !is_too_small(table, device, rest)) {
        text_printf(&table->out, "... and %s in %zu more\n", report_size(rest).text,
                    holdings.count - shown);
    }
}

void write_failure(struct table *table, const struct device_report *device, size_t rows) {
    const struct failure_figures *failed = &device->failed;
    const struct failure *failure = &failed->failure;
    if (failure->count == 0) {
        return;
    }
    begin_section(table);
    text_printf(&table->out, "%s: a request for %s ran out of memory\n", device->name,
                report_size(failure->bytes).text);
    write_path(table, failed->op);
    write_labels(table, failed->labels);
    char bytes[2 * EXPLANATION_BYTES] = "";
    struct text paragraph = text_in(bytes, sizeof bytes);
    if (failure->count > 1) {
        text_printf(&paragraph, "It was the last of %zu that did. ", failure->count);
    }
    if (failed->went_on) {
        text_printf(&paragraph, "The program went on allocating. ");
    }
    report_explain_failure(&paragraph, failure);
    write_paragraph(&table->out, &paragraph, table->width);
    rows = min_size(rows, MAX_HOLDERS_AT_FAILURE);
    bool by_line = table->is_summary && table->group_by == TA_LABEL_LINE;
    if (rows > 0 && !by_line) {
        write_shares(table, "most held then", failed->by_op, rows, failure->live);
    }
    if (rows > 0 && (by_line || !table->is_summary)) {
        write_shares(table, "most held, by line", failed->by_line, rows, failure->live);
    }
}

/* Whether a grouping says more than that every buffer has the default. */
static bool has_more_than(struct holdings holdings, const char *usual) {
    return holdings.count > 1 ||
           (holdings.count == 1 && strcmp(holdings.items[0].name, usual) != 0);
}

bool has_roles(const struct device_report *device) {
    return has_more_than(device->roles_at_peak, "(none)") &&
           has_more_than(device->roles_at_peak, "other");
}

void write_roles(struct table *table, const struct device_report *device, size_t rows) {
    if (has_roles(device)) {
        write_holdings(table, device, "by role", device->roles_at_peak, rows);
    }
}

void write_holders(struct table *table, const struct device_report *device, size_t rows) {
    write_holdings(table, device, holding_headings[table->group_by],
                   device->live_at_peak[table->group_by], rows);
}

void write_blocks_and_sources(struct table *table, const struct device_report *device,
                              size_t rows) {
    if (has_more_than(device->blocks_at_peak, "(none)")) {
        write_holdings(table, device, "by block", device->blocks_at_peak, rows);
    }
    if (has_more_than(device->sources_at_peak, "tensor")) {
        write_holdings(table, device, "by source", device->sources_at_peak, rows);
    }
}

/* ---- What to change ---- */

void write_advice(struct table *table, const struct device_report *device, size_t rows) {
    char bytes[ADVICE_BYTES];
    struct text paragraph = text_in(bytes, sizeof bytes);
    if (min_size(device->advice_count, rows) > 0) {
        text_printf(&table->out, "\n%*s%*s  ", SIZE_COLUMNS, "saves", SIZE_COLUMNS, "new peak");
        text_printf(&paragraph, "what to change first, each by itself, as predicted");
        write_hanging(&table->out, &paragraph, 2 * SIZE_COLUMNS + 2, table->width);
    }
    for (size_t i = 0; i < min_size(device->advice_count, rows); i++) {
        write_size(table, device->peak - device->advice[i].peak);
        write_size(table, device->advice[i].peak);
        text_printf(&paragraph, "%s", device->advice[i].text);
        text_printf(&table->out, "  ");
        write_hanging(&table->out, &paragraph, 2 * SIZE_COLUMNS + 2, table->width);
    }
}
