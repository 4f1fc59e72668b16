#include "tracking/trace/state.h"

#include <assert.h>

/* ---- Tables of names ---- */

/* Returns how many entries the table has in the end. Those that it starts with are not stored. */
static size_t transfer_count(struct columns *columns, const struct names *table) {
    size_t count = table->count;
    next_row(columns);
    AT_MOST(columns, count, table->limit);
    return count;
}

static void define(struct columns *columns, struct names *table, struct name_key key) {
    if (columns->is_reading && is_sound(columns)) {
        size_t expected = table->count;
        name_id id = names_intern(table, key);
        require_memory(columns, id != NO_NAME);
        require(columns, id == expected);
    }
}

#define EACH_ENTRY(id, columns, table)                                                             \
    for (name_id id = (table)->other + 1, end = (name_id)transfer_count(columns, table);           \
         next_row(columns), (id) < end && is_sound(columns); (id)++)

static void transfer_texts(struct columns *columns, struct names *table) {
    EACH_ENTRY(id, columns, table) {
        struct name_key text = columns->is_reading ? (struct name_key){0} : table->keys[id];
        columns_text(columns, &text);
        define(columns, table, text);
    }
}

static void transfer_shapes(struct columns *columns, struct descriptions *tables) {
    EACH_ENTRY(id, columns, &tables->shapes) {
        int64_t extents[TA_MAX_RANK] = {0};
        struct shape shape =
            columns->is_reading ? (struct shape){extents, 0} : shape_of(tables, id);
        AT_MOST(columns, shape.rank, TA_MAX_RANK);
        for (size_t i = 0; i < shape.rank; i++) {
            uint64_t extent = columns->is_reading ? 0 : (uint64_t)shape.extents[i];
            AT_MOST(columns, extent, INT64_MAX);
            extents[i] = (int64_t)extent;
        }
        define(columns, &tables->shapes, name_key_of_shape(shape));
    }
}

static void transfer_places(struct columns *columns, struct places *places) {
    transfer_texts(columns, &places->names);
    transfer_texts(columns, &places->labels);
    EACH_ENTRY(id, columns, &places->paths) {
        struct path path = columns->is_reading ? (struct path){0} : *path_of(places, id);
        ID(columns, path.parent, places->paths);
        ID(columns, path.name, places->names);
        path.depth = path_of(places, path.parent)->depth + 1;
        require(columns, path.depth <= MAX_PATH_DEPTH);
        define(columns, &places->paths, name_key_of_bytes(&path, sizeof path));
    }
    EACH_ENTRY(id, columns, &places->sites) {
        struct site site = columns->is_reading ? (struct site){0} : *site_of(places, id);
        transfer_site(columns, &site, places);
        require(columns, site.path != PATH_EMPTY);
        define(columns, &places->sites, name_key_of_bytes(&site, sizeof site));
    }
    EACH_ENTRY(id, columns, &places->origins) {
        struct origin origin = columns->is_reading ? (struct origin){0} : *origin_of(places, id);
        ID(columns, origin.holder, places->names);
        for (size_t i = 0; i < LABEL_KINDS; i++) {
            ID(columns, origin.labels[i], places->labels);
        }
        define(columns, &places->origins, name_key_of_bytes(&origin, sizeof origin));
    }
}

/* ---- What leaks are told by ---- */

/* Stores a level as its rise over another, which for most levels is none. */
static void transfer_rise(struct columns *columns, size_t *level, size_t base) {
    size_t rise = *level - base;
    NUMBER(columns, rise);
    if (columns->is_reading) {
        *level = base + rise;
    }
}

static void transfer_trend(struct columns *columns, struct trend *trend) {
    TALLY(columns, trend->steps);
    while (columns->is_reading && trend->steps > (size_t)TREND_WINDOWS << trend->shift) {
        trend->shift++;
    }
    NUMBER(columns, trend->first);
    transfer_rise(columns, &trend->last, trend->first);
    for (size_t i = 0; i < TREND_WINDOWS; i++) {
        if (i << trend->shift < trend->steps) {
            transfer_rise(columns, &trend->floors[i], i > 0 ? trend->floors[i - 1] : trend->first);
        } else {
            transfer_rise(columns, &(size_t){0}, 0);
        }
    }
}

static void transfer_origin(struct columns *columns, struct origin_row *row) {
    NUMBER(columns, row->last_free);
    NUMBER(columns, row->last_allocation);
    NUMBER(columns, row->last_size);
    NUMBER(columns, row->last_buffers);
    NUMBER(columns, row->last_samples);
    NUMBER(columns, row->step);
    NUMBER(columns, row->streak);
    NUMBER(columns, row->first.samples);
    NUMBER(columns, row->first.allocations);
    NUMBER(columns, row->first.frees);
    NUMBER(columns, row->first.live);
    NUMBER(columns, row->first.tensors);
    NUMBER(columns, row->largest.size);
    NUMBER(columns, row->largest.moved_at);
    NUMBER(columns, row->largest.between_moves);
    NUMBER(columns, row->largest.freed_at);
    NUMBER(columns, row->largest.samples);
    NUMBER(columns, row->largest.outgrown_size);
    NUMBER(columns, row->largest.moves);
    for (struct rises *rises = row->rises; rises < row->rises + BOUNDARIES; rises++) {
        transfer_rise(columns, &rises->frees, row->first.frees);
        NUMBER(columns, rises->height);
        TALLY(columns, rises->count);
        for (size_t i = 0; i < RECENT_RISES; i++) {
            NUMBER(columns, rises->recent[i]);
        }
    }
    transfer_trend(columns, &row->trend);
}

static void transfer_search(struct columns *columns, struct analysis *analysis,
                            struct search *search) {
    next_row(columns);
    AT_MOST(columns, search->place.device, MAX_DEVICES - 1);
    ID(columns, search->place.holder, analysis->places.names);
    ID(columns, search->place.line, analysis->places.labels);
    NUMBER(columns, search->steps);
    NUMBER(columns, search->bytes);
    NUMBER(columns, search->found);
    FLAG(columns, search->gave_up);
    AT_MOST(columns, search->retainer_count, TA_MAX_RETAINERS);
    struct searches *searches = &analysis->searches;
    for (size_t i = 0; i < search->retainer_count; i++) {
        ta_retainer retainer = search->retainers[i];
        struct name_key name = name_key_of(columns->is_reading ? "" : retainer.name);
        next_row(columns);
        AT_MOST(columns, retainer.how, RETENTIONS - 1);
        NUMBER(columns, retainer.bytes);
        NUMBER(columns, retainer.used_bytes);
        columns_text(columns, &name);
        if (columns->is_reading &&
            require_memory(columns, searches_add_retainer(searches, name, retainer))) {
            search->retainers[i] = searches->next.retainers[0];
        }
        if (columns->is_reading) {
            searches->next.retainer_count = 0;
        }
    }
    require(columns,
            (search->bytes == 0 && search->retainer_count == 0) || search_is_consistent(search));
}

static void transfer_searches(struct columns *columns, struct analysis *analysis) {
    struct searches *searches = &analysis->searches;
    size_t count = searches->count;
    next_row(columns);
    AT_MOST(columns, count, MAX_SEARCHES);
    if (columns->is_reading &&
        require_memory(columns, ARRAY_RESERVE(searches->rows, searches->capacity, count))) {
        searches->count = count;
    }
    for (size_t i = 0; i < searches->count; i++) {
        transfer_search(columns, analysis, &searches->rows[i].kept);
        transfer_search(columns, analysis, &searches->rows[i].most_garbage);
        next_row(columns);
        NUMBER(columns, searches->rows[i].most_bytes);
    }
}

/* ---- The process ---- */

static void transfer_sample(struct columns *columns, struct sample *sample) {
    const size_t most_imported = (size_t)1 << 58;
    next_row(columns);
    NUMBER(columns, sample->rss);
    NUMBER(columns, sample->peak_rss);
    NUMBER(columns, sample->shared);
    NUMBER(columns, sample->file);
    NUMBER(columns, sample->held);
    NUMBER(columns, sample->left_out);
    AT_MOST(columns, sample->tracked, PTRDIFF_MAX);
    NUMBER(columns, sample->mapped_shared);
    NUMBER(columns, sample->mapped_file);
    AT_MOST(columns, sample->imports.unseen, most_imported);
    AT_MOST(columns, sample->imports.tracked, most_imported);
    AT_MOST(columns, sample->imports.file, most_imported);
}

static void transfer_series(struct columns *columns, struct series *series) {
    next_row(columns);
    NUMBER(columns, series->level);
    NUMBER(columns, series->mark);
    NUMBER(columns, series->marked_at);
    transfer_trend(columns, &series->by_sample);
    transfer_trend(columns, &series->by_step);
}

static void transfer_process(struct columns *columns, struct analysis *analysis) {
    struct coverage *coverage = &analysis->coverage;
    next_row(columns);
    TALLY(columns, analysis->events);
    TALLY(columns, analysis->steps);
    NUMBER(columns, analysis->time);
    TALLY(columns, analysis->missed);
    FLAG(columns, analysis->is_imported);
    FLAG(columns, analysis->has_complete_roles);
    FLAG(columns, analysis->has_other_notes);
    AT_MOST(columns, analysis->children, CHILDREN_STATES - 1);
    TALLY(columns, coverage->count);
    NUMBER(columns, coverage->peak_rss);
    AT_MOST(columns, coverage->sampled_rss, coverage->peak_rss);
    NUMBER(columns, coverage->mapped_pages.anonymous);
    NUMBER(columns, coverage->mapped_pages.shared);
    FLAG(columns, coverage->is_loading);
    FLAG(columns, coverage->end_is_in_this_loading);
    transfer_sample(columns, &coverage->start);
    transfer_sample(columns, &coverage->highest);
    transfer_sample(columns, &coverage->end);
    transfer_series(columns, &coverage->untracked);
    transfer_series(columns, &coverage->shared);
}

static void transfer_calls(struct columns *columns, struct analysis *analysis) {
    size_t count = analysis->places.names.count;
    if (columns->is_reading &&
        !require_memory(columns, ARRAY_RESERVE(analysis->calls, analysis->calls_capacity, count))) {
        return;
    }
    for (size_t id = 0, none = 0; id < count; id++) {
        next_row(columns);
        TALLY(columns, *(id < analysis->calls_capacity ? &analysis->calls[id] : &none));
    }
}

/* ---- A device. A writer's arrays may be shorter than the tables that index them. ---- */

static void transfer_nest(struct columns *columns, struct nest *nest, const struct names *names) {
    size_t depth = nest->depth;
    next_row(columns);
    NUMBER(columns, depth);
    for (size_t i = 0; i < depth && is_sound(columns); i++) {
        if (require_memory(columns, ARRAY_RESERVE(nest->names, nest->capacity, i + 1))) {
            next_row(columns);
            ID(columns, nest->names[i], *names);
            nest->depth = max_size(nest->depth, i + 1);
        }
    }
}

static void transfer_failure(struct columns *columns, struct failure *failure,
                             const struct places *places) {
    next_row(columns);
    TALLY(columns, failure->count);
    NUMBER(columns, failure->bytes);
    NUMBER(columns, failure->live);
    NUMBER(columns, failure->last_serial);
    FLAG(columns, failure->headroom.is_known);
    NUMBER(columns, failure->headroom.free);
    NUMBER(columns, failure->headroom.capacity);
    NUMBER(columns, failure->headroom.reserved);
    NUMBER(columns, failure->headroom.live);
    transfer_site(columns, &failure->site, places);
    transfer_holders(columns, &failure->by_op, &places->names);
    transfer_holders(columns, &failure->by_line, &places->labels);
}

static void transfer_call_figures(struct columns *columns, struct call_figures *figures) {
    NUMBER(columns, figures->peak);
    AT_MOST(columns, figures->scratch, figures->peak);
    AT_MOST(columns, figures->retained, figures->peak);
}

static void transfer_rows(struct columns *columns, const struct places *places,
                          struct device *device) {
    struct row unused = {0};
    for (size_t id = 0; id < places->names.count; id++) {
        struct row *row = id < device->row_count ? &device->rows[id] : &unused;
        next_row(columns);
        NUMBER(columns, row->total);
        transfer_call_figures(columns, &row->any_call);
        transfer_call_figures(columns, &row->outermost);
    }
}

static void transfer_sites(struct columns *columns, struct analysis *analysis,
                           struct device *device) {
    struct site_row unused = {0};
    for (name_id id = 0; id < analysis->places.sites.count && is_sound(columns); id++) {
        struct site_row *site = id < device->site_count ? &device->sites[id] : &unused;
        next_row(columns);
        FLAG(columns, site->has_origin);
        if (site->has_origin) {
            AT_MOST(columns, site->last_serial, UINT32_MAX);
            transfer_trend(columns, &site->trend);
            require(columns, site->trend.steps <= analysis->steps);
        }
        if (site->has_origin && columns->is_reading) {
            require_memory(columns, device_find_origin(device, &analysis->places, id));
        }
    }
}

static void transfer_origins(struct columns *columns, const struct places *places,
                             struct device *device) {
    struct origin_row unused = {0};
    for (size_t id = 0; id < places->origins.count && is_sound(columns); id++) {
        struct origin_row *row = id < device->origin_count ? &device->origins[id] : &unused;
        bool is_used = row->last_allocation != 0 || row->last_free != 0;
        next_row(columns);
        FLAG(columns, is_used);
        if (is_used && require(columns, row != &unused)) {
            transfer_origin(columns, row);
        }
    }
}

static void transfer_device(struct columns *columns, struct analysis *analysis,
                            struct device *device, size_t entries) {
    const struct places *places = &analysis->places;
    next_row(columns);
    TALLY(columns, device->events);
    TALLY(columns, device->last_serial);
    NUMBER(columns, device->older_freed);
    AT_MOST(columns, device->peak, PTRDIFF_MAX);
    AT_MOST(columns, device->peak_step, analysis->steps + 1);
    ID(columns, device->peak_site, places->sites);
    AT_MOST(columns, device->peak_serial, device->last_serial);
    AT_MOST(columns, device->peak_event, device->events);
    AT_MOST(columns, device->step_peak, device->peak);
    AT_MOST(columns, device->step_serial, device->last_serial);
    FLAG(columns, device->knows_reserved);
    NUMBER(columns, device->peak_reserved);
    AT_MOST(columns, device->reserved, device->peak_reserved);
    AT_MOST(columns, device->step_peak_reserved, device->peak_reserved);
    transfer_nest(columns, &device->peak_nest, &places->names);
    transfer_nest(columns, &device->step_nest, &places->names);
    transfer_nest(columns, &device->failed_nest, &places->names);
    transfer_failure(columns, &device->failure, places);
    transfer_rows(columns, places, device);
    transfer_sites(columns, analysis, device);
    transfer_origins(columns, places, device);
    transfer_history(columns, analysis, device, entries);
}

static struct device *find_device(struct columns *columns, struct analysis *analysis,
                                  size_t number) {
    struct device *device = analysis->device_by_number[number];
    struct device_id id = device ? device->id : (struct device_id){0};
    uint32_t ordinal = (uint32_t)id.ordinal;
    uint32_t type = (uint32_t)id.type;
    next_row(columns);
    AT_MOST(columns, id.kind, TA_MEMORY_DEVICE);
    AT_MOST(columns, ordinal, UINT32_MAX);
    AT_MOST(columns, type, UINT32_MAX);
    if (!columns->is_reading) {
        return device;
    }
    device = analysis_device(analysis, device_id_of(id.kind, (int)type, (int)ordinal));
    bool is_made = require_memory(columns, device) && require(columns, device->number == number) &&
                   require_memory(columns, device_make_room(device, &analysis->places, 0));
    return is_made ? device : NULL;
}

/* ---- The whole ---- */

static void transfer(struct columns *columns, struct analysis *analysis, size_t entries) {
    transfer_process(columns, analysis);
    transfer_places(columns, &analysis->places);
    transfer_texts(columns, &analysis->descriptions.roles);
    transfer_texts(columns, &analysis->descriptions.texts);
    transfer_shapes(columns, &analysis->descriptions);
    transfer_texts(columns, &analysis->notes);
    transfer_calls(columns, analysis);
    size_t devices = analysis->device_count;
    next_row(columns);
    AT_MOST(columns, devices, MAX_DEVICES);
    for (size_t i = 0; i < devices && is_sound(columns); i++) {
        struct device *device = find_device(columns, analysis, i);
        if (device) {
            transfer_device(columns, analysis, device, entries);
        }
    }
    transfer_searches(columns, analysis);
    if (is_sound(columns)) {
        transfer_scopes_and_buffers(columns, analysis);
    }
    columns_finish(columns);
}

size_t state_write(const struct analysis *analysis, struct output *output, size_t room) {
    /* An entry in each of the three lists takes up to 200 bytes, so they get a tenth of the room.
     */
    size_t entries = room / 2048 / max_size(analysis->device_count, 1);
    struct columns columns = {.output = output, .room = room};
    /* Writing changes nothing in it. */
    transfer(&columns, (struct analysis *)analysis,
             min_size(max_size(entries, 4), MAX_KEPT_ENTRIES));
    assert(is_sound(&columns));
    return columns.size;
}

enum outcome state_read(struct analysis *analysis, const unsigned char *bytes, size_t size) {
    struct columns columns = {.is_reading = true, .at = bytes, .end = bytes + size};
    transfer(&columns, analysis, 0);
    for (struct device *device = analysis->devices; device; device = device->next) {
        excerpts_lose(&device->excerpts, device->events);
    }
    analysis->dropped = (struct dropped){true, analysis->events, analysis->steps, analysis->time};
    return columns.outcome;
}
