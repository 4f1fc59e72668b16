#include "tracking/trace/replay.h"

#include "alloc/error.h"
#include "tracking/profile.h"
#include "tracking/trace/restore.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <tensalloc/trace.h>

/* ---- Each of these resolves a field into `replay->event`, if it is valid. ---- */

static bool find_scope(struct replay *replay, uint64_t field) {
    const struct analysis *analysis = replay->analysis;
    bool known = field > 0 && field <= analysis->scope_numbers.count;
    replay->event.scope = known ? analysis->scope_by_number[field - 1] : NULL;
    return field == 0 || replay->event.scope;
}

static bool find_device(struct replay *replay, uint64_t field) {
    const struct analysis *analysis = replay->analysis;
    replay->event.device =
        field < analysis->device_count ? analysis->device_by_number[field] : NULL;
    return replay->event.device != NULL;
}

static bool find_buffer(struct replay *replay, uint64_t field) {
    const struct analysis *analysis = replay->analysis;
    if (field >= analysis->buffer_numbers.count || !analysis->buffers[field].device) {
        return false;
    }
    replay->event.buffer = field;
    replay->event.device = analysis->buffers[field].device;
    replay->event.bytes = analysis->buffers[field].charge.bytes;
    return true;
}

/* ---- Records ---- */

/* A definition must add an entry to its table: the writer never repeats one or passes a limit. */
static enum outcome define(struct names *table, struct name_key key) {
    size_t expected = table->count;
    name_id id = names_intern(table, key);
    if (id == NO_NAME) {
        return NO_MEMORY;
    }
    return id == expected ? TAKEN : INVALID;
}

static enum outcome define_text(struct names *table, const struct record *record) {
    return define(table, name_key_of_bytes(record->text, record->fields[0]));
}

static enum outcome define_shape(struct names *table, const struct record *record) {
    int64_t extents[TA_MAX_RANK];
    struct shape shape = shape_decode(record, extents);
    return shape.extents ? define(table, name_key_of_shape(shape)) : INVALID;
}

static enum outcome define_device(struct replay *replay, const uint64_t *fields) {
    struct analysis *analysis = replay->analysis;
    uint64_t kind = fields[0];
    uint64_t ordinal = fields[1];
    uint64_t type = fields[2];
    size_t expected = analysis->device_count;
    if (kind > TA_MEMORY_DEVICE || ordinal > UINT32_MAX || type > UINT32_MAX ||
        expected == MAX_DEVICES) {
        return INVALID;
    }
    struct device *device =
        analysis_device(analysis, device_id_of(kind, (int)(uint32_t)type, (int)(uint32_t)ordinal));
    if (!device) {
        return NO_MEMORY;
    }
    replay->event.device = device;
    return device->number == expected ? TAKEN : INVALID;
}

static enum outcome open_scope(struct replay *replay, const struct record *record) {
    uint64_t name = record->fields[1];
    if (!find_scope(replay, record->fields[0]) || name >= replay->analysis->places.names.count) {
        return INVALID;
    }
    ta_scope_kind kind = record->type == RECORD_OPEN_OP ? TA_SCOPE_OP : TA_SCOPE_USER;
    replay->event.scope = analysis_open(replay->analysis, replay->event.scope, (name_id)name, kind);
    return replay->event.scope ? TAKEN : NO_MEMORY;
}

static enum outcome label_scope(struct replay *replay, const uint64_t *fields) {
    if (!find_scope(replay, fields[0]) || !replay->event.scope || fields[1] == TA_LABEL_NONE ||
        fields[2] >= replay->analysis->places.labels.count) {
        return INVALID;
    }
    /* A later release may have more kinds of label. No figure of ours depends on them. */
    if (fields[1] <= LABEL_KINDS) {
        scope_label(replay->event.scope, fields[1], (name_id)fields[2]);
    }
    return TAKEN;
}

static enum outcome request(struct replay *replay, const struct record *record) {
    struct event *event = &replay->event;
    bool inherited = record->type == RECORD_INHERIT;
    event->bytes = record->fields[1];
    if (!find_device(replay, record->fields[0]) ||
        !find_scope(replay, inherited ? 0 : record->fields[2]) || event->bytes == 0) {
        return INVALID;
    }
    if (record->type == RECORD_REFUSE) {
        const uint64_t *told = &record->fields[3];
        struct headroom headroom =
            told[0] > 0 ? (struct headroom){true, told[0] - 1, told[1], told[2], told[3]}
                        : (struct headroom){0};
        bool noted =
            analysis_refuse(replay->analysis, event->device, event->scope, event->bytes, headroom);
        return noted ? TAKEN : NO_MEMORY;
    }
    if (event->bytes > PTRDIFF_MAX - event->device->live) {
        return INVALID;
    }
    unsigned source = (unsigned)min_size(record->fields[inherited ? 2 : 3], SOURCE_OTHER);
    event->buffer = inherited
                        ? analysis_inherit(replay->analysis, event->device, event->bytes, source)
                        : analysis_allocate(replay->analysis, event->device, event->scope,
                                            event->bytes, source);
    return event->buffer == NO_BUFFER ? NO_MEMORY : TAKEN;
}

static enum outcome describe(struct replay *replay, const uint64_t *fields) {
    const struct descriptions *tables = &replay->analysis->descriptions;
    if (!find_buffer(replay, fields[0]) || fields[1] >= tables->roles.count ||
        fields[2] >= tables->texts.count || fields[3] >= tables->texts.count ||
        fields[4] >= tables->shapes.count || fields[5] >= tables->texts.count) {
        return INVALID;
    }
    analysis_describe(replay->analysis, fields[0],
                      (struct description){.role = (name_id)fields[1],
                                           .name = (name_id)fields[2],
                                           .dtype = (name_id)fields[3],
                                           .shape = (name_id)fields[4],
                                           .module = (name_id)fields[5]},
                      fields[6] != 0);
    return TAKEN;
}

static enum outcome note_unseen(struct analysis *analysis, const struct record *record) {
    bool is_new = false;
    struct name_key text = name_key_of_bytes(record->text, record->fields[0]);
    return analysis_note_unseen(analysis, text, &is_new) ? TAKEN : NO_MEMORY;
}

static enum outcome add_retainer(struct searches *searches, const struct record *record) {
    const uint64_t *fields = record->fields;
    /* A later release may tell more retainers, and more ways to retain. */
    if (searches->next.retainer_count == TA_MAX_RETAINERS) {
        return TAKEN;
    }
    ta_retainer retainer = {.how = fields[1] < RETENTIONS ? fields[1] : TA_RETAINED_DIRECTLY,
                            .bytes = fields[2],
                            .used_bytes = fields[3]};
    struct name_key name = name_key_of_bytes(record->text, fields[0]);
    return searches_add_retainer(searches, name, retainer) ? TAKEN : NO_MEMORY;
}

static enum outcome finish_search(struct analysis *analysis, const uint64_t *fields) {
    struct search *search = &analysis->searches.next;
    search->place = (struct leak_place){fields[0], (name_id)min_size(fields[1], NO_NAME),
                                        (name_id)min_size(fields[2], NO_NAME)};
    search->steps = analysis->steps;
    search->bytes = fields[3];
    search->found = fields[4];
    search->gave_up = fields[5] != 0;
    if (!analysis_has_place(analysis, search->place) || !search_is_consistent(search)) {
        return INVALID;
    }
    return searches_finish(&analysis->searches) ? TAKEN : NO_MEMORY;
}

static enum outcome apply(struct replay *replay, const struct record *record) {
    struct analysis *analysis = replay->analysis;
    const uint64_t *fields = record->fields;
    switch (record->type) {
    case RECORD_RANK:
        replay->profile->rank = fields[0] <= INT_MAX ? (int)fields[0] : -1;
        return fields[0] <= INT_MAX ? TAKEN : INVALID;
    case RECORD_NAME:
        return define_text(&analysis->places.names, record);
    case RECORD_LABEL_TEXT:
        return define_text(&analysis->places.labels, record);
    case RECORD_DEVICE:
        return define_device(replay, fields);
    case RECORD_THREAD:
        replay->event.thread = fields[0];
        return TAKEN;
    case RECORD_OPEN_USER:
    case RECORD_OPEN_OP:
        return open_scope(replay, record);
    case RECORD_LABEL:
        return label_scope(replay, fields);
    case RECORD_CLOSE:
        return find_scope(replay, fields[0]) && replay->event.scope ? TAKEN : INVALID;
    case RECORD_INHERIT:
    case RECORD_ALLOCATE:
    case RECORD_REFUSE:
        return request(replay, record);
    case RECORD_FREE:
        if (!find_buffer(replay, fields[0])) {
            return INVALID;
        }
        analysis_free(analysis, fields[0]);
        return TAKEN;
    case RECORD_STEP:
        analysis_step(analysis);
        return TAKEN;
    case RECORD_SAMPLE:
        analysis_sample(analysis,
                        (struct sample){.rss = fields[0],
                                        .peak_rss = fields[1],
                                        .shared = fields[2],
                                        .file = fields[3],
                                        .held = fields[4],
                                        .left_out = fields[5]},
                        fields[6]);
        return TAKEN;
    case RECORD_ROLE:
        return define_text(&analysis->descriptions.roles, record);
    case RECORD_DESCRIPTION_TEXT:
        return define_text(&analysis->descriptions.texts, record);
    case RECORD_SHAPE:
        return define_shape(&analysis->descriptions.shapes, record);
    case RECORD_DESCRIBE:
        return describe(replay, fields);
    case RECORD_RESERVED:
        if (!find_device(replay, fields[0])) {
            return INVALID;
        }
        device_set_reserved(replay->event.device, fields[1]);
        return TAKEN;
    case RECORD_MISS:
        analysis->missed++;
        return TAKEN;
    case RECORD_IMPORTED:
        analysis->is_imported = true;
        return TAKEN;
    case RECORD_LIMIT:
        return input_set_limit(&replay->input, record) ? TAKEN : INVALID;
    case RECORD_ROLES_COMPLETE:
        analysis->has_complete_roles = true;
        return TAKEN;
    case RECORD_CHILDREN:
        analysis->children = fields[0] < CHILDREN_STATES ? fields[0] : CHILDREN_UNKNOWN;
        return TAKEN;
    case RECORD_LOADING:
        coverage_set_loading(&analysis->coverage, fields[0] != 0);
        return TAKEN;
    case RECORD_MAPPED_PAGES:
        analysis->coverage.mapped_pages = (struct mapped_pages){fields[0], fields[1]};
        return TAKEN;
    case RECORD_UNSEEN:
        return note_unseen(analysis, record);
    case RECORD_RETAINER:
        return add_retainer(&analysis->searches, record);
    case RECORD_SEARCH:
        return finish_search(analysis, fields);
    default:
        return INVALID;
    }
}

/* ---- The whole ---- */

static bool visit(struct replay *replay, enum record_type type) {
    struct event *event = &replay->event;
    event->type = type;
    event->time = max_size(replay->clock, event->time + 1);
    if (type != RECORD_CLOSE) {
        return !replay->visitor || replay->visitor(replay->context, replay->profile, event);
    }
    /* Closing a scope may free it. So the close is applied here, where a reference keeps the scope
     * alive until the visitor has seen it. */
    scope_retain(event->scope);
    analysis_close(replay->analysis, event->scope);
    bool going = !replay->visitor || replay->visitor(replay->context, replay->profile, event);
    scope_release(replay->analysis, event->scope);
    return going;
}

/* `stop` is the record that ends the replay early, or NULL if the input has no more. */
static void explain_end(const struct replay *replay, const struct record *stop) {
    const struct input *input = &replay->input;
    char cause[160];
    if (stop && stop->type != RECORD_STOP) {
        (void)snprintf(
            cause, sizeof cause,
            "has a record of type %d, which is newer than this release: upgrade tensalloc",
            (int)stop->type);
    } else if (stop && stop->fields[0] == STATE_TOO_LARGE && input->part_bytes > 0) {
        (void)snprintf(cause, sizeof cause, "stops where its state outgrew a quarter of its limit");
    } else if (stop) {
        (void)snprintf(cause, sizeof cause, "stops where its writer could not go on (%s)",
                       strerror((int)(stop->fields[0] & INT_MAX)));
    } else if (input->end == INPUT_UNFINISHED) {
        (void)snprintf(cause, sizeof cause,
                       "has no end: its process was killed or is still running, or the file was "
                       "cut short");
    } else if (input->end == INPUT_UNREADABLE) {
        (void)snprintf(cause, sizeof cause, "cannot be read past byte %" PRIu64 " (%s)",
                       input_position(input), strerror(input->failure));
    } else if (input->end == INPUT_OVERTAKEN) {
        (void)snprintf(cause, sizeof cause, "is being overwritten faster than it can be read");
    } else if (input->end == INPUT_OVERWRITTEN) {
        (void)snprintf(cause, sizeof cause, "was overwritten after %" PRIu64 " bytes had been read",
                       input_position(input));
    } else {
        (void)snprintf(cause, sizeof cause, "is %s after byte %" PRIu64,
                       input->end == INPUT_CUT ? "cut short" : "damaged", input_position(input));
    }
    (void)snprintf(replay->profile->flaw, sizeof replay->profile->flaw,
                   "the trace %.700s %s; the figures cover its %" PRIu64 " events up to there",
                   replay->path, cause, replay->analysis->events);
}

bool replay_open(struct replay *replay, const char *path) {
    *replay = (struct replay){.path = path};
    if (input_open(&replay->input, path) != TA_OK) {
        return false;
    }
    replay->profile = profile_new();
    if (!replay->profile) {
        input_close(&replay->input);
        return false;
    }
    replay->analysis = &replay->profile->analysis;
    return true;
}

/* A replay that comes to a state from the events before it has no need of it. */
static bool is_skipped(const struct input *input, enum record_type type) {
    return type >= RECORD_TYPES ||
           (input->part_bytes > 0 && type >= RECORD_PART && type <= RECORD_STATE_END);
}

static enum replay_stop take_records(struct replay *replay) {
    struct input *input = &replay->input;
    replay->profile->flaw[0] = '\0';
    struct record record;
    while (input_next(input, &record)) {
        analysis_set_time(replay->analysis, replay->clock + record.elapsed);
        if (record.type == RECORD_END) {
            replay->clock += record.elapsed;
            return REPLAY_OVER;
        }
        if (is_skipped(input, record.type)) {
            continue;
        }
        if (record.type == RECORD_STOP || !record_is_known(record.type)) {
            explain_end(replay, &record);
            return REPLAY_OVER;
        }
        enum outcome outcome = apply(replay, &record);
        if (outcome == INVALID) {
            input->end = INPUT_DAMAGED;
            explain_end(replay, NULL);
            return REPLAY_OVER;
        }
        if (outcome == NO_MEMORY) {
            input_put_back(input);
            no_memory_for("the trace's analysis");
            return REPLAY_FAILED;
        }
        if (record.type == RECORD_LIMIT && input->is_stream) {
            ta_set_error(TA_ERROR_IO,
                         "cannot read %.800s from a pipe: a trace with a limit is not read in "
                         "order. Copy it to a file",
                         replay->path);
            return REPLAY_FAILED;
        }
        replay->clock += record.elapsed;
        if (record.type != RECORD_LIMIT && !visit(replay, record.type)) {
            return REPLAY_FAILED;
        }
    }
    explain_end(replay, NULL);
    return input->end == INPUT_OVERWRITTEN ? REPLAY_OVER : REPLAY_OUT_OF_RECORDS;
}

/* Shows a visitor a stored state as the events that would have made it. */
static bool visit_state(struct replay *replay) {
    const struct analysis *analysis = replay->analysis;
    struct event *event = &replay->event;
    bool going = visit(replay, RECORD_STATE_END);
    for (size_t i = 0; going && find_device(replay, i); i++) {
        going = visit(replay, RECORD_DEVICE) &&
                (!event->device->knows_reserved || visit(replay, RECORD_RESERVED));
    }
    for (event->scope = analysis_oldest_scope(analysis); going && event->scope;
         event->scope = analysis_newer_scope(analysis, event->scope)) {
        going = visit(replay, event->scope->is_op ? RECORD_OPEN_OP : RECORD_OPEN_USER);
    }
    for (size_t i = 0; going && i < analysis->buffer_numbers.count; i++) {
        going = !find_buffer(replay, i) || visit(replay, RECORD_INHERIT);
    }
    return going;
}

enum replay_stop replay_records(struct replay *replay) {
    /* The older part has more events. The newer one leaves more time, if the writer is fast. */
    enum { TRIES_OF_THE_OLDER = 2, TRIES = 8 };
    struct input *input = &replay->input;
    enum replay_stop stop = take_records(replay);
    for (int tries = 0; stop == REPLAY_OUT_OF_RECORDS && input->end == INPUT_OVERTAKEN; tries++) {
        if (replay->visitor && (replay->event.time > 0 || tries == TRIES)) {
            ta_set_error(TA_ERROR_IO,
                         "the trace %.700s was overwritten while it was being read: use a copy",
                         replay->path);
            return REPLAY_FAILED;
        }
        if (tries == TRIES) {
            break;
        }
        switch (restore(replay, tries < TRIES_OF_THE_OLDER)) {
        case RESTORED:
            stop = !replay->visitor || visit_state(replay) ? take_records(replay) : REPLAY_FAILED;
            break;
        case RESTORE_OVERTAKEN:
            break;
        case RESTORE_DAMAGED:
            input->end = INPUT_DAMAGED;
            explain_end(replay, NULL);
            return REPLAY_OUT_OF_RECORDS;
        case RESTORE_TOO_NEW:
            explain_end(replay, &(struct record){.type = RECORD_STATE_END});
            return REPLAY_OVER;
        case RESTORE_NO_MEMORY:
            no_memory_for("the trace's state");
            return REPLAY_FAILED;
        }
    }
    return stop;
}

bool replay_end(struct replay *replay) {
    bool going = true;
    while (going && replay->analysis->open_scopes) {
        replay->event.scope = replay->analysis->open_scopes;
        going = visit(replay, RECORD_CLOSE);
    }
    going = going && visit(replay, RECORD_END);
    analysis_end(replay->analysis);
    return going;
}

ta_profile *trace_replay(const char *path, event_visitor *visitor, void *context) {
    struct replay replay;
    if (!replay_open(&replay, path)) {
        return NULL;
    }
    replay.visitor = visitor;
    replay.context = context;
    enum replay_stop stop = replay_records(&replay);
    input_close(&replay.input);
    if (stop == REPLAY_FAILED || !replay_end(&replay)) {
        ta_profile_free(replay.profile);
        return NULL;
    }
    return replay.profile;
}

ta_profile *ta_trace_read(const char *path) {
    if (!path) {
        error_null_argument(__func__, "path");
        return NULL;
    }
    return trace_replay(path, NULL, NULL);
}

ta_error flush_export(FILE *out) {
    return fflush(out) == 0 && !ferror(out)
               ? TA_OK
               : ta_set_error(TA_ERROR_IO, "cannot write the export: %s", strerror(errno));
}
