/* The figures that come from single buffers: roles, blocks, and the largest at the peak. */
#include "tracking/analysis/blocks.h"
#include "tracking/report/report.h"

#include <stdlib.h>
#include <string.h>

/* What the functions below read. */
struct source {
    const struct analysis *analysis;
    const struct device *device;
};

static bool next_at_peak(const struct source *source, size_t *cursor, struct lifetime *next) {
    return analysis_next_at_peak(source->analysis, source->device, cursor, next);
}

/* ---- Roles ---- */

static const char *role_name(const struct source *source, name_id role, bool is_temporary) {
    if (role != ROLE_UNKNOWN) {
        return names_text(&source->analysis->descriptions.roles, role);
    }
    return !source->analysis->has_complete_roles ? NULL : is_temporary ? "temporary" : "other";
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const struct holding *)left)->name, ((const struct holding *)right)->name);
}

/* Adds up the items that have the same name. */
static struct holdings merged(struct holding *items, size_t count) {
    count = holdings_ranked(items, count).count;
    qsort(items, count, sizeof *items, compare_names);
    for (size_t i = 1; i < count; i++) {
        if (compare_names(&items[i - 1], &items[i]) == 0) {
            items[i].bytes += items[i - 1].bytes;
            items[i - 1].bytes = 0;
        }
    }
    return holdings_ranked(items, count);
}

typedef bool buffer_walk(const struct analysis *analysis, const struct device *device,
                         size_t *cursor, struct lifetime *next);

static struct holdings take_roles(struct report *report, const struct source *source,
                                  buffer_walk *next) {
    size_t temporary = source->analysis->descriptions.roles.count;
    struct holding *roles = report_array(report, temporary + 1, sizeof *roles);
    if (!roles) {
        return (struct holdings){0};
    }
    for (name_id id = 0; id <= temporary; id++) {
        const char *name = role_name(source, id < temporary ? id : ROLE_UNKNOWN, id == temporary);
        roles[id].name = name ? name : "(none)";
    }
    struct lifetime buffer;
    for (size_t cursor = 0; next(source->analysis, source->device, &cursor, &buffer);) {
        roles[buffer.is_temporary ? temporary : buffer.charge.description.role].bytes +=
            buffer.charge.bytes;
    }
    return merged(roles, temporary + 1);
}

struct holdings report_live_roles(struct report *report, const struct analysis *analysis,
                                  const struct device *device) {
    return take_roles(report, &(struct source){analysis, device}, analysis_next_live);
}

/* Turns the changes in points and readings into levels. A buffer joins those only when it is freed,
 * since its role may change until then, so the live ones are added here. */
static void take_roles_over_time(struct device_report *out, const struct source *source) {
    const struct analysis *analysis = source->analysis;
    struct lifetime buffer;
    for (size_t cursor = 0; analysis_next_live(analysis, source->device, &cursor, &buffer);) {
        size_t slot = plotted_slot(&buffer);
        size_t first =
            first_point_from(out->points, source->device->timeline.stride, buffer.charge.event);
        if (slot < PLOTTED_ROLES && first < out->point_count) {
            out->points[first].roles.bytes[slot] += buffer.charge.bytes;
        }
        first = first_reading_from(&source->device->readings, buffer.charge.event);
        if (slot < PLOTTED_ROLES && first < out->reading_count) {
            out->readings[first].point.roles.bytes[slot] += buffer.charge.bytes;
        }
    }
    for (size_t i = 1; i < out->point_count; i++) {
        role_bytes_add(&out->points[i].roles, &out->points[i - 1].roles);
    }
    for (size_t i = 1; i < out->reading_count; i++) {
        role_bytes_add(&out->readings[i].point.roles, &out->readings[i - 1].point.roles);
    }
    size_t count = analysis->has_complete_roles ? analysis->descriptions.roles.count : 0;
    for (name_id slot = 0; slot < min_size(count, PLOTTED_ROLES); slot++) {
        out->plotted_roles[slot] = role_name(source, slot, true);
    }
}

/* ---- Blocks ---- */

/* A module outside all blocks stands for itself. */
static const char *block_of(struct report *report, const char *path) {
    size_t length = block_length(path);
    if (length == 0) {
        return path;
    }
    char *copy = report_array(report, length + 1, 1);
    return copy ? memcpy(copy, path, length) : path;
}

static struct holdings take_blocks(struct report *report, const struct source *source) {
    const struct places *places = &source->analysis->places;
    const struct names *texts = &source->analysis->descriptions.texts;
    /* One for each label, and then one for each text. */
    size_t count = places->labels.count + texts->count;
    struct holding *blocks = report_array(report, count, sizeof *blocks);
    if (!blocks) {
        return (struct holdings){0};
    }
    struct lifetime buffer;
    for (size_t cursor = 0; next_at_peak(source, &cursor, &buffer);) {
        name_id owner = buffer.charge.description.module;
        name_id maker = site_of(places, buffer.charge.site)->labels[TA_LABEL_MODULE - 1];
        bool is_owned = owner != TEXT_UNKNOWN;
        struct holding *block = &blocks[is_owned ? places->labels.count + owner : maker];
        if (!block->name) {
            block->name = block_of(report, is_owned ? names_text(texts, owner)
                                                    : names_text(&places->labels, maker));
        }
        block->bytes += buffer.charge.bytes;
    }
    return merged(blocks, count);
}

/* ---- The largest ---- */

static const char *text_unless(const struct names *table, name_id id, name_id unknown) {
    return id == unknown ? NULL : names_text(table, id);
}

static struct buffer_figures figures_of(const struct source *source,
                                        const struct lifetime *buffer) {
    const struct descriptions *tables = &source->analysis->descriptions;
    const struct places *places = &source->analysis->places;
    const struct charge *charge = &buffer->charge;
    const name_id *labels = site_of(places, charge->site)->labels;
    return (struct buffer_figures){
        .bytes = charge->bytes,
        .count = 1,
        .serial = charge->serial,
        .name = text_unless(&tables->texts, charge->description.name, TEXT_UNKNOWN),
        .shape = shape_of(tables, charge->description.shape),
        .dtype = text_unless(&tables->texts, charge->description.dtype, TEXT_UNKNOWN),
        .role = role_name(source, charge->description.role, buffer->is_temporary),
        .op = text_unless(&places->names, charge->holder, NAME_BEFORE_PROFILE),
        .line = text_unless(&places->labels, labels[TA_LABEL_LINE - 1], LABEL_UNSET),
        .library_line =
            text_unless(&places->labels, labels[TA_LABEL_LIBRARY_LINE - 1], LABEL_UNSET),
        .module = charge->description.module != TEXT_UNKNOWN
                      ? names_text(&tables->texts, charge->description.module)
                      : text_unless(&places->labels, labels[TA_LABEL_MODULE - 1], LABEL_UNSET),
    };
}

typedef int buffer_order(const struct buffer_figures *a, const struct buffer_figures *b);

static int by_size_and_age(const struct buffer_figures *a, const struct buffer_figures *b) {
    return a->bytes != b->bytes ? larger_first(a->bytes, b->bytes)
                                : larger_first(b->serial, a->serial);
}

static int compare_texts(const char *a, const char *b) {
    return a && b && a != b ? strcmp(a, b) : (a != NULL) - (b != NULL);
}

static int compare_shapes(struct shape a, struct shape b) {
    if (!a.extents || !b.extents || a.rank != b.rank) {
        return larger_first(a.extents ? a.rank + 1 : 0, b.extents ? b.rank + 1 : 0);
    }
    return memcmp(a.extents, b.extents, a.rank * sizeof *a.extents);
}

/* Two are equal if they differ only in which block they belong to. */
static int by_size_and_facts(const struct buffer_figures *a, const struct buffer_figures *b) {
    int order = larger_first(a->bytes, b->bytes);
    order = order ? order : compare_texts(b->role, a->role);
    order = order ? order : compare_but_for_numbers(a->name, b->name);
    order = order ? order : compare_but_for_numbers(a->module, b->module);
    order = order ? order : compare_shapes(a->shape, b->shape);
    order = order ? order : compare_texts(a->dtype, b->dtype);
    order = order ? order : compare_texts(a->op, b->op);
    order = order ? order : compare_texts(a->line, b->line);
    return order ? order : compare_texts(a->library_line, b->library_line);
}

/* Puts a buffer into a list that is kept in order, or counts it in the row that equals it. A row
 * that falls off the end can never come back, so the counts of the others are exact. */
static void consider(struct buffer_list *list, const struct buffer_figures *buffer,
                     buffer_order *order) {
    size_t place = list->count;
    for (int sign; place > 0 && (sign = order(buffer, &list->items[place - 1])) <= 0; place--) {
        struct buffer_figures *row = &list->items[place - 1];
        if (sign == 0) {
            row->count++;
            row->names_differ |= row->name != buffer->name;
            row->modules_differ |= row->module != buffer->module;
            return;
        }
    }
    if (place < MAX_LARGEST) {
        list->count = min_size(list->count + 1, MAX_LARGEST);
        memmove(&list->items[place + 1], &list->items[place],
                (list->count - 1 - place) * sizeof *list->items);
        list->items[place] = *buffer;
    }
}

static const char *without_numbers(struct report *report, const char *path) {
    size_t length = strlen(path);
    char *copy = report_array(report, length + 1, 1);
    if (copy) {
        copy_without_numbers(copy, path, length);
    }
    return copy;
}

static void take_largest(struct report *report, struct device_report *out,
                         const struct source *source) {
    out->largest.items = report_array(report, MAX_LARGEST, sizeof *out->largest.items);
    out->folded.items = report_array(report, MAX_LARGEST, sizeof *out->folded.items);
    if (!out->largest.items || !out->folded.items) {
        return;
    }
    struct lifetime buffer;
    for (size_t cursor = 0; next_at_peak(source, &cursor, &buffer);) {
        struct buffer_figures figures = figures_of(source, &buffer);
        consider(&out->largest, &figures, by_size_and_age);
        consider(&out->folded, &figures, by_size_and_facts);
    }
    for (size_t i = 0; i < out->folded.count; i++) {
        struct buffer_figures *row = &out->folded.items[i];
        row->name = row->names_differ ? without_numbers(report, row->name) : row->name;
        row->module = row->modules_differ ? without_numbers(report, row->module) : row->module;
    }
}

/* ---- Parts ---- */

static void take_parts(struct report *report, struct device_report *out,
                       const struct source *source) {
    enum { MAX_PARTS = 16384 };
    struct name_key other = name_key_of("(other)");
    struct names known;
    bool has_room = names_init(&known, &other, 1, MAX_PARTS);
    size_t most = source->analysis->buffer_numbers.count + source->device->freed_since_peak.count;
    out->parts = report_array(report, 1 + min_size(most, MAX_PARTS), sizeof *out->parts);
    struct lifetime buffer;
    for (size_t cursor = 0; has_room && out->parts && next_at_peak(source, &cursor, &buffer);) {
        /* Equal texts of one table have one address. */
        struct buffer_figures facts = figures_of(source, &buffer);
        const char *key[] = {facts.role, facts.module, facts.op};
        name_id id = names_intern(&known, name_key_of_bytes(key, sizeof key));
        has_room = id != NO_NAME;
        struct part *part = &out->parts[has_room ? id : 0];
        if (part == out->parts) {
            part->op = other.text;
        } else if (part->bytes == 0) {
            const char *block = facts.module ? block_of(report, facts.module) : NULL;
            *part = (struct part){facts.role, block, facts.module, facts.op, 0};
        }
        part->bytes += facts.bytes;
    }
    out->part_count = out->parts ? known.count : 0;
    report->failed |= !has_room;
    names_destroy(&known);
}

void report_take_buffers(struct report *report, struct device_report *out,
                         const struct analysis *analysis, const struct device *device) {
    const struct source source = {analysis, device};
    out->roles_at_peak = take_roles(report, &source, analysis_next_at_peak);
    out->blocks_at_peak = take_blocks(report, &source);
    take_largest(report, out, &source);
    take_parts(report, out, &source);
    if (out->point_count > 0) {
        take_roles_over_time(out, &source);
    }
}
