#include "tracking/analysis/analysis.h"

#include "tracking/usage.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

bool analysis_init(struct analysis *analysis) {
    memset(analysis, 0, sizeof *analysis);
    struct name_key other = name_key_of("(other)");
    return places_init(&analysis->places) && descriptions_init(&analysis->descriptions) &&
           names_init(&analysis->notes, &other, FIRST_NOTE, MAX_NOTES);
}

void analysis_end(struct analysis *analysis) {
    while (analysis->open_scopes) {
        analysis_close(analysis, analysis->open_scopes);
    }
    for (size_t i = 0; i < analysis->buffer_numbers.count; i++) {
        scope_release(NULL, analysis->buffers[i].scope);
        analysis->buffers[i].scope = NULL;
    }
    for (struct scope *spare; (spare = analysis->spare_scopes); free(spare)) {
        analysis->spare_scopes = spare->next_open;
    }
}

void analysis_destroy(struct analysis *analysis) {
    analysis_end(analysis);
    for (size_t i = 0; i < analysis->device_count; i++) {
        device_destroy(analysis->device_by_number[i]);
    }
    free(analysis->buffers);
    free(analysis->buffer_numbers.spare);
    free(analysis->calls);
    free(analysis->scope_by_number);
    free(analysis->scope_numbers.spare);
    free(analysis->nest.names);
    places_destroy(&analysis->places);
    descriptions_destroy(&analysis->descriptions);
    names_destroy(&analysis->notes);
    searches_destroy(&analysis->searches);
}

struct device *analysis_device(struct analysis *analysis, struct device_id id) {
    struct device **link = &analysis->devices;
    while (*link && device_id_compare((*link)->id, id) < 0) {
        link = &(*link)->next;
    }
    if (*link && device_id_compare((*link)->id, id) == 0) {
        return *link;
    }
    struct device *device =
        analysis->device_count < MAX_DEVICES ? device_new(id, analysis_now(analysis)) : NULL;
    if (device) {
        device->number = analysis->device_count++;
        analysis->device_by_number[device->number] = device;
        device->next = *link;
        *link = device;
    }
    return device;
}

/* ---- Scopes ---- */

struct scope *scope_or_open_ancestor(struct scope *scope) {
    while (scope && !scope->open) {
        scope = scope->parent;
    }
    return scope;
}

static struct scope *enclosing(const struct scope *scope) {
    return scope_or_open_ancestor(scope->parent);
}

const struct scope *scope_holder(const struct scope *scope) {
    const struct scope *holder = scope;
    while ((scope = enclosing(scope))) {
        holder = scope->is_op ? scope : holder;
    }
    return holder;
}

void scope_release(struct analysis *analysis, struct scope *scope) {
    while (scope && --scope->references == 0) {
        struct scope *parent = scope->parent;
        for (struct account *account = scope->first_account.next, *next; account; account = next) {
            next = account->next;
            free(account);
        }
        if (analysis) {
            scope->next_open = analysis->spare_scopes;
            analysis->spare_scopes = scope;
        } else {
            free(scope);
        }
        scope = parent;
    }
}

static bool reserve_scope(struct analysis *analysis, name_id name) {
    return ARRAY_RESERVE(analysis->calls, analysis->calls_capacity, (size_t)name + 1) &&
           numbers_reserve(&analysis->scope_numbers) &&
           ARRAY_RESERVE(analysis->scope_by_number, analysis->scope_capacity,
                         analysis->scope_numbers.count + 1);
}

static inline void list_as_open(struct analysis *analysis, struct scope *scope) {
    scope->next_open = analysis->open_scopes;
    scope->open_link = &analysis->open_scopes;
    if (scope->parent) {
        scope_retain(scope->parent);
    }
    if (scope->next_open) {
        scope->next_open->open_link = &scope->next_open;
    }
    analysis->open_scopes = scope;
    analysis->scope_by_number[scope->number] = scope;
}

struct scope *analysis_oldest_scope(const struct analysis *analysis) {
    struct scope *scope = analysis->open_scopes;
    while (scope && scope->next_open) {
        scope = scope->next_open;
    }
    return scope;
}

struct scope *analysis_newer_scope(const struct analysis *analysis, const struct scope *scope) {
    return scope == analysis->open_scopes
               ? NULL
               : (struct scope *)((char *)scope->open_link - offsetof(struct scope, next_open));
}

struct scope *analysis_open(struct analysis *analysis, struct scope *parent, name_id name,
                            ta_scope_kind kind) {
    bool inside_op = parent && parent->in_op;
    name_id path = parent ? parent->site.path : PATH_EMPTY;
    path = inside_op ? path : places_extend(&analysis->places, path, name);
    if (path == NO_NAME || !reserve_scope(analysis, name)) {
        return NULL;
    }
    struct scope *spare = analysis->spare_scopes;
    struct scope *scope = spare ? spare : malloc(sizeof *scope);
    if (!scope) {
        return NULL;
    }
    analysis->spare_scopes = spare ? spare->next_open : NULL;
    /* Field by field: GCC clears a struct of this size with a string instruction, which is slow. */
    scope->parent = parent;
    scope->references = 1;
    scope->number = numbers_take(&analysis->scope_numbers);
    scope->open = true;
    scope->is_op = kind == TA_SCOPE_OP;
    scope->is_outermost = !inside_op;
    scope->name = name;
    scope->site = (struct site){.path = path};
    scope->in_op = inside_op || scope->is_op;
    scope->holder = inside_op ? parent->holder : name;
    scope->first_account = (struct account){0};
    list_as_open(analysis, scope);
    analysis->calls[name]++;
    analysis->events++;
    return scope;
}

static void raise_figures(struct call_figures *figures, const ta_usage *usage) {
    figures->peak = max_size(figures->peak, usage->peak);
    figures->retained = max_size(figures->retained, usage->live);
    figures->scratch = max_size(figures->scratch, usage->peak - usage->live);
}

void row_add_call(struct row *row, const struct scope *scope, const ta_usage *usage) {
    raise_figures(&row->any_call, usage);
    if (scope->is_outermost) {
        raise_figures(&row->outermost, usage);
    }
}

void analysis_close(struct analysis *analysis, struct scope *scope) {
    for (const struct account *account = scope_accounts(scope); account; account = account->next) {
        row_add_call(&account->device->rows[scope->name], scope, &account->usage);
    }
    scope->open = false;
    *scope->open_link = scope->next_open;
    if (scope->next_open) {
        scope->next_open->open_link = scope->open_link;
    }
    analysis->scope_by_number[scope->number] = NULL;
    numbers_give_back(&analysis->scope_numbers, scope->number);
    analysis->events++;

    /* Skip closed ancestors, or scopes that overlap one after another would chain without end. */
    struct scope *parent = scope->parent;
    if (parent && !parent->open) {
        scope->parent = scope_or_open_ancestor(parent);
        if (scope->parent) {
            scope_retain(scope->parent);
        }
        scope_release(analysis, parent);
    }
    scope_release(analysis, scope);
}

/* ---- Buffers ---- */

struct account *scope_account(struct scope *scope, struct device *device) {
    struct account *account = &scope->first_account;
    while (account->device && account->device != device) {
        account->next = account->next ? account->next : calloc(1, sizeof *account);
        account = account->next;
        if (!account) {
            return NULL;
        }
    }
    account->device = device;
    return account;
}

/* For a scope that has outlived its holder. `analysis->nest` is around it. */
static NOINLINE bool change_holder(struct analysis *analysis, struct scope *scope,
                                   const struct scope *holder) {
    size_t inside_holder = 0;
    for (const struct scope *inner = scope; inner != holder; inner = enclosing(inner)) {
        inside_holder++;
    }
    name_id path = nest_path(&analysis->nest, inside_holder, &analysis->places);
    if (path == NO_NAME) {
        return false;
    }
    scope->site.path = path;
    scope->in_op = holder->is_op;
    scope->holder = holder->name;
    return true;
}

/* Lists the scopes around an allocation in `analysis->nest`, and gathers their labels. */
static bool look_around(struct analysis *analysis, const struct scope *scope, struct site *site) {
    struct nest *nest = &analysis->nest;
    *site = (struct site){.path = PATH_NO_OP};
    for (nest->depth = 0; scope; scope = enclosing(scope)) {
        if (!ARRAY_RESERVE(nest->names, nest->capacity, nest->depth + 1)) {
            return false;
        }
        nest->names[nest->depth++] = scope->name;
        for (size_t i = 0; i < LABEL_KINDS; i++) {
            site->labels[i] = site->labels[i] ? site->labels[i] : scope->site.labels[i];
        }
    }
    return true;
}

/* Makes all that a buffer needs, so that counting it cannot fail halfway. */
static bool prepare(struct analysis *analysis, struct device *device, struct scope *scope,
                    name_id site) {
    if (!device_make_room(device, &analysis->places, analysis->nest.depth) ||
        (!device->sites[site].has_origin && !device_find_origin(device, &analysis->places, site)) ||
        !numbers_reserve(&analysis->buffer_numbers) ||
        !ARRAY_RESERVE(analysis->buffers, analysis->buffer_capacity,
                       analysis->buffer_numbers.count + 1)) {
        return false;
    }
    while (scope && scope_account(scope, device)) {
        scope = enclosing(scope);
    }
    return scope == NULL;
}

/* Gives a new buffer its number and counts it on its device. It must have been prepared. */
static ALWAYS_INLINE size_t keep(struct analysis *analysis, struct device *device,
                                 struct scope *scope, struct charge charge,
                                 const struct nest *nest) {
    size_t number = numbers_take(&analysis->buffer_numbers);
    struct live_buffer *buffer = &analysis->buffers[number];
    assert(number < analysis->buffer_capacity && !buffer->device);
    buffer->device = device;
    buffer->scope = scope;
    buffer->charge = charge;
    device_add(device, &buffer->charge, nest, analysis_now(analysis));
    return number;
}

size_t analysis_inherit(struct analysis *analysis, struct device *device, size_t bytes,
                        unsigned source) {
    if (!prepare(analysis, device, NULL, SITE_BEFORE_PROFILE)) {
        return NO_BUFFER;
    }
    struct charge charge = {.bytes = bytes,
                            .holder = NAME_BEFORE_PROFILE,
                            .site = SITE_BEFORE_PROFILE,
                            .source = source};
    return keep(analysis, device, NULL, charge, NULL);
}

size_t analysis_allocate(struct analysis *analysis, struct device *device, struct scope *scope,
                         size_t bytes, unsigned source) {
    assert(!scope || scope->open);
    struct site site;
    if (!look_around(analysis, scope, &site)) {
        return NO_BUFFER;
    }
    if (scope) {
        const struct scope *holder = scope_holder(scope);
        if (UNLIKELY(holder->name != scope->holder) && !change_holder(analysis, scope, holder)) {
            return NO_BUFFER;
        }
        site.path = scope->site.path;
    }
    struct charge charge = {.bytes = bytes,
                            .holder = scope ? scope->holder : NAME_NO_OP,
                            .site = places_site(&analysis->places, &site),
                            .source = source};
    if (charge.site == NO_NAME || !prepare(analysis, device, scope, charge.site)) {
        return NO_BUFFER;
    }
    uint64_t event = ++analysis->events;
    for (struct scope *around = scope; around; around = enclosing(around)) {
        usage_add(&scope_account(around, device)->usage, bytes);
        /* Where a name nests within itself, the bytes count once. */
        struct row *row = &device->rows[around->name];
        row->total += row->last_counted == event ? 0 : min_size(bytes, SIZE_MAX - row->total);
        row->last_counted = event;
    }
    if (scope) {
        scope_retain(scope);
    }
    /* The order in which a record's first state is reported means nothing. */
    bool is_older = analysis->is_imported && analysis->coverage.is_loading;
    return keep(analysis, device, scope, charge, is_older ? NULL : &analysis->nest);
}

static struct live_buffer *live_buffer(const struct analysis *analysis, size_t number) {
    assert(number < analysis->buffer_numbers.count && analysis->buffers[number].device);
    return &analysis->buffers[number];
}

void analysis_free(struct analysis *analysis, size_t number) {
    struct live_buffer *buffer = live_buffer(analysis, number);
    analysis->events++;
    struct scope *innermost = scope_or_open_ancestor(buffer->scope);
    bool is_scratch = innermost && innermost->in_op;
    device_remove(buffer->device, &buffer->charge, is_scratch, analysis_now(analysis));
    /* Each of these scopes was open when the buffer was made, so it already has an account on the
     * device, and scope_account cannot fail. */
    for (struct scope *scope = innermost; scope; scope = enclosing(scope)) {
        usage_remove(&scope_account(scope, buffer->device)->usage, buffer->charge.bytes);
    }
    scope_release(analysis, buffer->scope);
    buffer->device = NULL;
    buffer->scope = NULL;
    numbers_give_back(&analysis->buffer_numbers, number);
}

void analysis_describe(struct analysis *analysis, size_t number, struct description description,
                       bool from_now_on) {
    struct live_buffer *buffer = live_buffer(analysis, number);
    if (from_now_on) {
        device_split_lifetime(buffer->device, &buffer->charge, analysis->steps);
    }
    buffer->charge.description = description;
}

bool analysis_refuse(struct analysis *analysis, struct device *device, struct scope *scope,
                     size_t bytes, struct headroom headroom) {
    struct failure failure = {.bytes = bytes, .headroom = headroom};
    return look_around(analysis, scope, &failure.site) &&
           device_make_room(device, &analysis->places, analysis->nest.depth) &&
           device_refuse(device, &analysis->places, failure, &analysis->nest);
}

bool analysis_next_live(const struct analysis *analysis, const struct device *device,
                        size_t *cursor, struct lifetime *next) {
    while (*cursor < analysis->buffer_numbers.count) {
        const struct live_buffer *buffer = &analysis->buffers[(*cursor)++];
        if (buffer->device == device) {
            *next = device_lifetime(device, &buffer->charge, false, analysis->steps);
            return true;
        }
    }
    return false;
}

bool analysis_next_at_peak(const struct analysis *analysis, const struct device *device,
                           size_t *cursor, struct lifetime *next) {
    while (analysis_next_live(analysis, device, cursor, next)) {
        if (was_alive_at_peak(device, &next->charge)) {
            return true;
        }
    }
    size_t index = (*cursor)++ - analysis->buffer_numbers.count;
    if (index < device->freed_since_peak.count) {
        *next = device->freed_since_peak.items[index];
    }
    return index < device->freed_since_peak.count;
}

/* ---- The process ---- */

static NOINLINE void take_readings(struct analysis *analysis, uint64_t until) {
    for (struct device *device = analysis->devices; device; device = device->next) {
        struct reading reading = device_reading(device, analysis_now(analysis), until);
        readings_add(&device->readings, &reading);
    }
}

void analysis_set_time(struct analysis *analysis, uint64_t time) {
    if (time <= analysis->time) {
        return;
    }
    if (UNLIKELY(reading_is_due(analysis->time, time))) {
        take_readings(analysis, time);
    }
    analysis->time = time;
}

void analysis_step(struct analysis *analysis) {
    analysis->steps++;
    coverage_end_step(&analysis->coverage);
    for (struct device *device = analysis->devices; device; device = device->next) {
        device_end_step(device, &analysis->places, analysis_now(analysis));
    }
}

void analysis_sample(struct analysis *analysis, struct sample sample, size_t repeats) {
    const struct device *host = analysis_host(analysis);
    const struct mapped_pages *pages = &analysis->coverage.mapped_pages;
    size_t mapped = host ? host->sources[TA_SOURCE_MAPPED].held : 0;
    /* The kernel counts the other pages of mapped buffers under `file` and `shared`. */
    size_t written = min_size(pages->anonymous, mapped);
    sample.tracked = (host ? host->live : 0) - mapped + written;
    sample.held += min_size(written, SIZE_MAX - sample.held);
    sample.mapped_shared = min_size(pages->shared, mapped - written);
    sample.mapped_file = mapped - written - sample.mapped_shared;
    coverage_add(&analysis->coverage, sample, repeats);
}

bool analysis_note_unseen(struct analysis *analysis, struct name_key text, bool *is_new) {
    size_t known = analysis->notes.count;
    name_id id = names_intern(&analysis->notes, text);
    *is_new = id == known || (id == NOTE_OTHER && !analysis->has_other_notes);
    analysis->has_other_notes |= id == NOTE_OTHER;
    return id != NO_NAME;
}

/* ---- Taking up a stored state ---- */

struct scope *analysis_reopen(struct analysis *analysis, const struct scope *known) {
    struct scope *scope = malloc(sizeof *scope);
    if (scope) {
        *scope = *known;
        scope->references = 1;
        scope->open = true;
        list_as_open(analysis, scope);
    }
    return scope;
}

bool analysis_revive(struct analysis *analysis, size_t number, const struct live_buffer *buffer) {
    for (struct scope *scope = buffer->scope; scope; scope = enclosing(scope)) {
        struct account *account = scope_account(scope, buffer->device);
        if (!account) {
            return false;
        }
        account->usage.live += buffer->charge.bytes;
        account->usage.peak = max_size(account->usage.peak, account->usage.live);
    }
    if (buffer->scope) {
        scope_retain(buffer->scope);
    }
    analysis->buffers[number] = *buffer;
    device_revive(buffer->device, &buffer->charge);
    return true;
}

void analysis_replace(struct analysis *analysis, const struct analysis *other) {
    analysis_destroy(analysis);
    *analysis = *other;
    if (analysis->open_scopes) {
        analysis->open_scopes->open_link = &analysis->open_scopes;
    }
}
