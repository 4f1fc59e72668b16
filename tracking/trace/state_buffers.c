/* The scopes and buffers in the state of a trace. They keep their numbers, which later records use.
 */
#include "tracking/trace/state.h"
#include "tracking/trace/writer.h"

#include <stdlib.h>

/* ---- Numbers ---- */

static void write_numbers(struct columns *columns, const struct numbers *numbers) {
    next_row(columns);
    columns_put(columns, numbers->count);
    columns_put(columns, numbers->spare_count);
    for (size_t i = 0; i < numbers->spare_count; i++) {
        next_row(columns);
        columns_put(columns, numbers->spare[i]);
    }
}

/* Returns for each number whether it is spare, for free(). NULL after a failure. */
static bool *read_numbers(struct columns *columns, struct numbers *numbers) {
    next_row(columns);
    /* Each takes a byte at least, spare or not, so a file cannot ask for far more than its size. */
    size_t count = columns_get(columns, (size_t)(columns->end - columns->at) + MAX_REPEATS);
    size_t spare_count = columns_get(columns, count);
    bool *is_spare = calloc(count + 1, sizeof *is_spare);
    require_memory(columns, is_spare && ARRAY_RESERVE(numbers->spare, numbers->capacity, count));
    for (size_t i = 0; is_spare && numbers->spare && i < spare_count && is_sound(columns); i++) {
        next_row(columns);
        numbers->spare[i] = columns_get(columns, count - 1);
        require(columns, !is_spare[numbers->spare[i]]);
        is_spare[numbers->spare[i]] = true;
    }
    if (!is_sound(columns)) {
        free(is_spare);
        return NULL;
    }
    numbers->count = count;
    numbers->spare_count = spare_count;
    return is_spare;
}

/* ---- Scopes. A closed one matters to nothing that follows, so its open ancestor stands in. ----
 */

static struct scope *read_scope_field(struct columns *columns, const struct analysis *analysis) {
    uint64_t field = columns_get(columns, analysis->scope_numbers.count);
    struct scope *scope = field > 0 ? analysis->scope_by_number[field - 1] : NULL;
    require(columns, field == 0 || scope);
    return scope;
}

static void transfer_scope(struct columns *columns, const struct places *places,
                           struct scope *scope) {
    ID(columns, scope->name, places->names);
    ID(columns, scope->holder, places->names);
    FLAG(columns, scope->is_op);
    FLAG(columns, scope->in_op);
    FLAG(columns, scope->is_outermost);
    transfer_site(columns, &scope->site, places);
    require(columns, scope->site.path != PATH_EMPTY);
}

static void write_scope(struct columns *columns, const struct analysis *analysis,
                        struct scope *scope) {
    next_row(columns);
    columns_put(columns, scope->number);
    columns_put(columns, scope_field(scope_or_open_ancestor(scope->parent)));
    transfer_scope(columns, &analysis->places, scope);
    size_t accounts = 0;
    for (const struct account *each = scope_accounts(scope); each; each = each->next) {
        accounts++;
    }
    columns_put(columns, accounts);
    for (const struct account *each = scope_accounts(scope); each; each = each->next) {
        next_row(columns);
        columns_put(columns, each->device->number);
        columns_put(columns, each->usage.total);
        columns_put(columns, each->usage.peak);
    }
}

/* The oldest comes first, so that each follows its parent. */
static void write_scopes(struct columns *columns, const struct analysis *analysis) {
    write_numbers(columns, &analysis->scope_numbers);
    for (struct scope *scope = analysis_oldest_scope(analysis); scope;
         scope = analysis_newer_scope(analysis, scope)) {
        write_scope(columns, analysis, scope);
    }
}

static struct device *read_device(struct columns *columns, const struct analysis *analysis) {
    struct device *device = analysis->device_by_number[columns_get(columns, MAX_DEVICES - 1)];
    return require(columns, device) ? device : NULL;
}

static void read_scope(struct columns *columns, struct analysis *analysis, const bool *is_spare) {
    struct scope known = {0};
    next_row(columns);
    known.number = columns_get(columns, analysis->scope_numbers.count - 1);
    known.parent = read_scope_field(columns, analysis);
    transfer_scope(columns, &analysis->places, &known);
    size_t accounts = columns_get(columns, analysis->device_count);
    if (!require(columns, !is_spare[known.number] && !analysis->scope_by_number[known.number])) {
        return;
    }
    struct scope *scope = analysis_reopen(analysis, &known);
    for (size_t i = 0; require_memory(columns, scope) && i < accounts; i++) {
        next_row(columns);
        struct device *device = read_device(columns, analysis);
        struct account *account = device ? scope_account(scope, device) : NULL;
        if (require_memory(columns, account)) {
            NUMBER(columns, account->usage.total);
            AT_MOST(columns, account->usage.peak, device->peak);
        }
    }
}

static void read_scopes(struct columns *columns, struct analysis *analysis) {
    struct numbers *numbers = &analysis->scope_numbers;
    bool *is_spare = read_numbers(columns, numbers);
    require_memory(columns, ARRAY_RESERVE(analysis->scope_by_number, analysis->scope_capacity,
                                          numbers->count));
    for (size_t i = numbers->spare_count; is_spare && i < numbers->count && is_sound(columns);
         i++) {
        read_scope(columns, analysis, is_spare);
    }
    free(is_spare);
}

/* ---- Buffers ---- */

/* What mostly differs from one buffer to the next comes first, so that the rest is one repeat. */
static void transfer_charge(struct columns *columns, const struct analysis *analysis,
                            const struct device *device, struct charge *charge) {
    const struct descriptions *tables = &analysis->descriptions;
    AT_MOST(columns, charge->serial, device->last_serial);
    AT_MOST(columns, charge->event, device->events);
    AT_MOST(columns, charge->site_serial, (1U << SITE_SERIAL_BITS) - 1);
    AT_MOST(columns, charge->steps, UINT32_MAX);
    AT_MOST(columns, charge->bytes, device->peak);
    ID(columns, charge->site, analysis->places.sites);
    ID(columns, charge->holder, analysis->places.names);
    ID(columns, charge->description.shape, tables->shapes);
    ID(columns, charge->description.name, tables->texts);
    ID(columns, charge->description.module, tables->texts);
    ID(columns, charge->description.role, tables->roles);
    ID(columns, charge->description.dtype, tables->texts);
    AT_MOST(columns, charge->source, SOURCES - 1);
    require(columns, charge->bytes > 0 && device->sites[charge->site].has_origin);
}

static void write_live(struct columns *columns, const struct analysis *analysis) {
    write_numbers(columns, &analysis->buffer_numbers);
    for (size_t i = 0; i < analysis->buffer_numbers.count; i++) {
        struct live_buffer *buffer = &analysis->buffers[i];
        if (buffer->device) {
            next_row(columns);
            columns_put(columns, scope_field(scope_or_open_ancestor(buffer->scope)));
            columns_put(columns, buffer->device->number);
            transfer_charge(columns, analysis, buffer->device, &buffer->charge);
        }
    }
}

static void read_buffer(struct columns *columns, struct analysis *analysis, size_t number) {
    struct live_buffer buffer = {0};
    next_row(columns);
    buffer.scope = read_scope_field(columns, analysis);
    buffer.device = read_device(columns, analysis);
    if (!buffer.device) {
        return;
    }
    transfer_charge(columns, analysis, buffer.device, &buffer.charge);
    if (require(columns, buffer.charge.bytes <= buffer.device->peak - buffer.device->live &&
                             buffer.device->frees > 0)) {
        require_memory(columns, analysis_revive(analysis, number, &buffer));
    }
}

static void read_live(struct columns *columns, struct analysis *analysis) {
    struct numbers numbers = {0};
    bool *is_spare = read_numbers(columns, &numbers);
    if (!require_memory(
            columns, ARRAY_RESERVE(analysis->buffers, analysis->buffer_capacity, numbers.count))) {
        numbers.count = 0;
    }
    analysis->buffer_numbers = numbers;
    for (struct device *device = analysis->devices; device; device = device->next) {
        device->frees = device->last_serial;
    }
    for (size_t i = 0; is_spare && i < numbers.count && is_sound(columns); i++) {
        if (!is_spare[i]) {
            read_buffer(columns, analysis, i);
        }
    }
    free(is_spare);
}

static void transfer_freed(struct columns *columns, const struct analysis *analysis,
                           struct device *device) {
    struct lifetimes *freed = &device->freed_since_peak;
    size_t count = freed->count;
    next_row(columns);
    AT_MOST(columns, count, (size_t)(columns->end - columns->at) + MAX_REPEATS);
    /* The live ones may join them, and a free cannot fail. */
    size_t room = count + device->last_serial - device->frees + 1;
    if (columns->is_reading && require_memory(columns, lifetimes_reserve(freed, room))) {
        memset(freed->items, 0, count * sizeof *freed->items);
        freed->count = count;
    }
    for (size_t i = 0; i < freed->count && is_sound(columns); i++) {
        struct lifetime *buffer = &freed->items[i];
        next_row(columns);
        AT_MOST(columns, buffer->end, device->events);
        transfer_charge(columns, analysis, device, &buffer->charge);
        FLAG(columns, buffer->is_scratch);
        FLAG(columns, buffer->is_temporary);
    }
}

static void count_peak(struct columns *columns, const struct analysis *analysis,
                       struct device *device) {
    device_clear_peak(device);
    size_t left = device->peak;
    struct lifetime buffer;
    for (size_t cursor = 0; analysis_next_at_peak(analysis, device, &cursor, &buffer) &&
                            require(columns, buffer.charge.bytes <= left);) {
        left -= buffer.charge.bytes;
        device_count_at_peak(device, &buffer.charge);
    }
    require(columns, left == 0);
}

void transfer_scopes_and_buffers(struct columns *columns, struct analysis *analysis) {
    if (columns->is_reading) {
        read_scopes(columns, analysis);
    } else {
        write_scopes(columns, analysis);
        write_live(columns, analysis);
    }
    if (columns->is_reading && is_sound(columns)) {
        read_live(columns, analysis);
    }
    for (struct device *device = analysis->devices; device && is_sound(columns);
         device = device->next) {
        transfer_freed(columns, analysis, device);
        if (columns->is_reading && is_sound(columns)) {
            count_peak(columns, analysis, device);
        }
    }
}
