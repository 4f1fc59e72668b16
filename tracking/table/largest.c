/* The largest buffers that were alive at the peak. */
#include "tracking/table/table.h"

#include <inttypes.h>
#include <string.h>

enum {
    COUNT_COLUMNS = 7,
    FACTS_COLUMN = COUNT_COLUMNS + SIZE_COLUMNS + 2,
    FACTS_BYTES = 8 * MAX_NAME_BYTES, /* which is room for all the texts and a shape */
};

static bool is_described(const struct buffer_figures *buffer) {
    return buffer->name || buffer->shape.extents || buffer->dtype || buffer->role;
}

static void add_fact(struct text *facts, const char *lead, const char *fact) {
    if (fact) {
        text_printf(facts, "%s%s%s", facts->length > 0 ? ", " : "", lead, fact);
    }
}

static void write_facts(struct table *table, const char *facts) {
    text_printf(&table->out, "  ");
    text_name(&table->out, facts, table->width - FACTS_COLUMN);
    text_printf(&table->out, "\n");
}

static void write_more_facts(struct table *table, const char *facts) {
    if (facts[0]) {
        text_printf(&table->out, "%*s", COUNT_COLUMNS + SIZE_COLUMNS, "");
        write_facts(table, facts);
    }
}

static void add_kind(struct text *facts, const struct buffer_figures *buffer) {
    add_fact(facts, "", buffer->role);
    if (buffer->shape.extents) {
        add_fact(facts, "", "[");
        for (size_t i = 0; i < buffer->shape.rank; i++) {
            text_printf(facts, "%s%" PRId64, i > 0 ? ", " : "", buffer->shape.extents[i]);
        }
        text_printf(facts, "]");
    }
    add_fact(facts, "", buffer->dtype);
}

static bool has_room_for(const struct table *table, const struct text *facts, const char *lead,
                         const char *fact) {
    size_t needed = name_columns(facts->bytes) + 2 + strlen(lead) + name_columns(fact);
    return facts->length == 0 || needed <= table->width - FACTS_COLUMN;
}

static const char *line_unless_op(const struct buffer_figures *buffer) {
    return buffer->op && buffer->line && strcmp(buffer->op, buffer->line) == 0 ? NULL
                                                                               : buffer->line;
}

/* What it is, and then its name or else as much of where it was made as fits on the line. */
static void write_briefly(struct table *table, const struct buffer_figures *buffer) {
    char line[FACTS_BYTES];
    struct text facts = text_in(line, sizeof line);
    add_kind(&facts, buffer);
    const char *op = buffer->op ? without_engine(buffer->op) : "from before the profile";
    add_fact(&facts, "", buffer->name ? buffer->name : op);
    /* Under a trainer every buffer has the same line of the user's, and its module says more. */
    bool is_in_part = buffer->module && strchr(buffer->module, '.');
    const char *places[] = {is_in_part ? strchr(buffer->module, '.') + 1 : NULL,
                            line_unless_op(buffer)};
    for (size_t i = 0; !buffer->name && i < sizeof places / sizeof *places; i++) {
        const char *lead = i == 0 ? "in " : "";
        if (places[i] && has_room_for(table, &facts, lead, places[i])) {
            add_fact(&facts, lead, places[i]);
        }
    }
    write_facts(table, line);
}

/* One line says what it is, and the rest where it was made. */
static void write_fully(struct table *table, const struct buffer_figures *buffer) {
    char line[FACTS_BYTES];
    struct text facts = text_in(line, sizeof line);
    add_kind(&facts, buffer);
    const char *owner = buffer->name ? buffer->name : buffer->module;
    bool is_owner_apart = owner && !has_room_for(table, &facts, "in ", owner);
    add_fact(&facts, buffer->name ? "" : "in ", is_owner_apart ? NULL : owner);
    write_facts(table, line);
    write_more_facts(table, is_owner_apart ? owner : "");

    facts = text_in(line, sizeof line);
    add_fact(&facts, "", buffer->op ? without_engine(buffer->op) : NULL);
    add_fact(&facts, "", line_unless_op(buffer));
    if (buffer->library_line && !has_room_for(table, &facts, "", buffer->library_line)) {
        write_more_facts(table, line);
        facts = text_in(line, sizeof line);
    }
    add_fact(&facts, "", buffer->library_line);
    write_more_facts(table, line);
}

/* Sizes alone would add little to the list by op. So this is left out until a buffer is described
 * or, in the full table, has a line. */
void write_largest(struct table *table, const struct device_report *device, size_t rows) {
    const struct buffer_figures *buffers = device->folded.items;
    size_t shown = 0;
    bool says_more = false;
    for (; shown < min_size(device->folded.count, rows) &&
           !is_too_small(table, device, buffers[shown].bytes * buffers[shown].count);
         shown++) {
        says_more |= is_described(&buffers[shown]) || (!table->is_summary && buffers[shown].line);
    }
    if (!says_more) {
        return;
    }
    text_printf(&table->out, "\nlargest at the peak\n");
    for (size_t i = 0; i < shown; i++) {
        if (buffers[i].count > 1) {
            text_printf(&table->out, "%*zu x", COUNT_COLUMNS - 2, buffers[i].count);
        } else {
            text_printf(&table->out, "%*s", COUNT_COLUMNS, "");
        }
        write_size(table, buffers[i].bytes);
        bool is_brief = table->is_summary || !is_described(&buffers[i]);
        (is_brief ? write_briefly : write_fully)(table, &buffers[i]);
    }
}
