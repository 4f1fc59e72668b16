/* A trace as a PyTorch memory snapshot. docs/snapshots.md says what goes where.
 *
 * A snapshot lists events device by device, so the trace is read once to survey it and once for
 * each device. A trace has no addresses. Each buffer gets new ones, which are mapped for as long as
 * it lives, and one range below them all stands for what is reserved and idle. */
#include "alloc/error.h"
#include "tracking/report/report.h"
#include "tracking/report/text.h"
#include "tracking/trace/pickle.h"
#include "tracking/trace/replay.h"

#include <stdlib.h>
#include <string.h>
#include <tensalloc/trace.h>

/* The gap between buffers keeps the viewer from joining them into one segment. */
enum { IDLE_ADDRESS = 4096, GAP = 512, MOST_WORDS = 64 };

struct placed {
    int64_t address;
    int64_t bytes; /* 0 if the number is not in use */
    pickle_memo frames;
    name_id site; /* these two are set only if it was there from the start */
    name_id holder;
};

struct device_list {
    const struct device *device; /* the survey's; NULL for a number that no device has */
    bool has_reserved;
    struct placed *buffers; /* by number */
    size_t capacity;
    int64_t idle;
};

struct exporter {
    struct pickle pickle;
    struct word {
        const char *text;
        pickle_memo memo;
    } words[MOST_WORDS];
    pickle_memo no_frames;
    pickle_memo *frames_of_site;
    size_t site_capacity;
    struct text name; /* room to make one printable */

    /* A trace may grow between passes, so each takes only the events that the survey saw. */
    uint64_t surveyed;
    uint64_t dropped; /* and a bounded one may drop more, so that the passes would not agree */
    const struct places *places; /* the survey's */
    struct device_list lists[MAX_DEVICES];
    size_t list_count;

    /* The pass under way. */
    struct device_list *list;
    uint64_t seen;
    int64_t time;
    int64_t next_address;
    bool has_begun; /* changes before this make the first state, which a snapshot leaves implied */
    bool has_seen_reserved;
};

/* ---- Values ---- */

/* `literal` is known by its address, and is written in full only once. */
static void write_word(struct exporter *exporter, const char *literal) {
    struct word *word = exporter->words;
    while (word->text && word->text != literal && word < &exporter->words[MOST_WORDS - 1]) {
        word++;
    }
    if (word->text != literal || !pickle_recall(&exporter->pickle, word->memo)) {
        pickle_text(&exporter->pickle, literal, strlen(literal));
        *word = (struct word){literal, pickle_remember(&exporter->pickle)};
    }
}

/* PyTorch's tools print names as they are, so control characters become escapes here. */
static void write_name(struct exporter *exporter, const char *name) {
    exporter->name.length = 0;
    text_name(&exporter->name, name, SIZE_MAX);
    pickle_text(&exporter->pickle, exporter->name.bytes ? exporter->name.bytes : "",
                exporter->name.length);
}

static void write_number(struct exporter *exporter, const char *key, int64_t value) {
    write_word(exporter, key);
    pickle_integer(&exporter->pickle, value);
}

static void write_flag(struct exporter *exporter, const char *key, bool value) {
    write_word(exporter, key);
    pickle_bool(&exporter->pickle, value);
}

static void write_choice(struct exporter *exporter, const char *key, const char *literal) {
    write_word(exporter, key);
    write_word(exporter, literal);
}

static void begin_list(struct exporter *exporter, const char *key) {
    write_word(exporter, key);
    pickle_list(&exporter->pickle);
}

static void append_dict(struct exporter *exporter) {
    pickle_end_dict(&exporter->pickle);
    pickle_append(&exporter->pickle);
}

/* ---- Frames ---- */

static void append_frame(struct exporter *exporter, const char *file, long line, const char *name) {
    pickle_begin_dict(&exporter->pickle);
    write_word(exporter, "filename");
    write_name(exporter, file);
    write_number(exporter, "line", line);
    write_word(exporter, "name");
    write_name(exporter, name);
    append_dict(exporter);
}

static void append_label(struct exporter *exporter, ta_label label, const char *text) {
    char file[MAX_NAME_BYTES + 1];
    if (label != TA_LABEL_LINE) {
        (void)snprintf(file, sizeof file, "(%s)", label_keys[label - 1]);
        append_frame(exporter, file, 0, text);
        return;
    }
    (void)snprintf(file, sizeof file, "%s", text);
    char *colon = strrchr(file, ':');
    size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
    long line = 0;
    if (digits > 0 && digits < 10 && colon[1] != '0' && !colon[1 + digits]) {
        line = strtol(colon + 1, NULL, 10);
        *colon = '\0';
    }
    append_frame(exporter, file, line, "(line)");
}

/* Innermost first: the holder, the labels, then the user's scopes. */
static void append_frames(struct exporter *exporter, const struct places *places,
                          const struct site *site, name_id holder) {
    static const ta_label order[] = {TA_LABEL_FORWARD_OP, TA_LABEL_LINE, TA_LABEL_MODULE,
                                     TA_LABEL_PHASE};
    append_frame(exporter, "(op)", 0, names_text(&places->names, holder));
    for (size_t i = 0; i < sizeof order / sizeof *order; i++) {
        name_id text = site->labels[order[i] - 1];
        if (text != LABEL_UNSET) {
            append_label(exporter, order[i], names_text(&places->labels, text));
        }
    }
    for (name_id id = path_of(places, site->path)->parent;
         site->path != PATH_EMPTY && id != PATH_EMPTY; id = path_of(places, id)->parent) {
        append_frame(exporter, "(scope)", 0, names_text(&places->names, path_of(places, id)->name));
    }
}

static void write_old_frames(struct exporter *exporter, pickle_memo frames) {
    write_word(exporter, "frames");
    if (!pickle_recall(&exporter->pickle, frames ? frames : exporter->no_frames)) {
        pickle_list(&exporter->pickle);
        exporter->no_frames = pickle_remember(&exporter->pickle);
    }
}

/* There must be room for the site. */
static pickle_memo write_frames(struct exporter *exporter, const struct places *places,
                                const struct charge *charge) {
    pickle_memo *frames = &exporter->frames_of_site[charge->site];
    bool has_none = charge->holder == NAME_BEFORE_PROFILE || charge->holder == NAME_NO_OP;
    /* The site that stands for all past the limit has many holders. */
    if (has_none || (*frames && charge->site != SITE_OTHER)) {
        write_old_frames(exporter, has_none ? 0 : *frames);
        return has_none ? 0 : *frames;
    }
    begin_list(exporter, "frames");
    *frames = pickle_remember(&exporter->pickle);
    append_frames(exporter, places, site_of(places, charge->site), charge->holder);
    return *frames;
}

/* A buffer of a stored state has frames too, although no event made it. */
static void write_frames_of(struct exporter *exporter, const struct placed *buffer) {
    if (buffer->holder == NAME_BEFORE_PROFILE) {
        write_old_frames(exporter, buffer->frames);
    } else {
        write_frames(exporter, exporter->places,
                     &(struct charge){.site = buffer->site, .holder = buffer->holder});
    }
}

/* ---- Events ---- */

/* The caller adds the frames, and appends it. */
static void begin_event(struct exporter *exporter, const char *action, int64_t bytes) {
    exporter->has_begun = true;
    pickle_begin_dict(&exporter->pickle);
    write_choice(exporter, "action", action);
    write_number(exporter, "size", bytes);
    write_number(exporter, "stream", 0);
    write_number(exporter, "time_us", exporter->time);
}

static void append_event(struct exporter *exporter, const char *action, struct placed range) {
    begin_event(exporter, action, range.bytes);
    write_number(exporter, "addr", range.address);
    write_frames_of(exporter, &range);
    append_dict(exporter);
}

/* Makes the segments add up to the device's reserved bytes. */
static void follow_reserved(struct exporter *exporter, const struct device *device) {
    struct device_list *list = exporter->list;
    bool has_idle = list->has_reserved && device->reserved > device->live;
    int64_t idle = has_idle ? (int64_t)(device->reserved - device->live) : 0;
    if (exporter->has_begun && idle > list->idle) {
        append_event(
            exporter, "segment_map",
            (struct placed){.address = IDLE_ADDRESS + list->idle, .bytes = idle - list->idle});
    } else if (exporter->has_begun && idle < list->idle) {
        append_event(exporter, "segment_unmap",
                     (struct placed){.address = IDLE_ADDRESS + idle, .bytes = list->idle - idle});
    }
    list->idle = idle;
}

static bool take_addresses(struct exporter *exporter, size_t bytes) {
    int64_t room = INT64_MAX - 2 * (int64_t)GAP - exporter->next_address;
    if (room < 0 || bytes > (uint64_t)room) {
        ta_set_error(TA_ERROR_OVERFLOW, "the buffers of %s add up to more than 2^63 bytes",
                     exporter->list->device->name);
        return false;
    }
    exporter->next_address += (int64_t)((bytes + GAP - 1) / GAP * GAP + GAP);
    return true;
}

static bool write_allocation(struct exporter *exporter, const struct analysis *analysis,
                             const struct event *event) {
    struct device_list *list = exporter->list;
    const struct charge *charge = &analysis->buffers[event->buffer].charge;
    if (!ARRAY_RESERVE(list->buffers, list->capacity, event->buffer + 1) ||
        !ARRAY_RESERVE(exporter->frames_of_site, exporter->site_capacity, charge->site + 1)) {
        return no_memory_for("the snapshot");
    }
    struct placed *buffer = &list->buffers[event->buffer];
    *buffer = (struct placed){.address = exporter->next_address, .bytes = (int64_t)event->bytes};
    if (!take_addresses(exporter, event->bytes)) {
        return false;
    }
    exporter->has_begun |= event->type == RECORD_ALLOCATE;
    follow_reserved(exporter, event->device);
    if (exporter->has_begun) {
        append_event(exporter, "segment_map", *buffer);
        begin_event(exporter, "alloc", buffer->bytes);
        write_number(exporter, "addr", buffer->address);
        buffer->frames = write_frames(exporter, &analysis->places, charge);
        append_dict(exporter);
    } else {
        buffer->site = charge->site;
        buffer->holder = charge->holder;
    }
    return true;
}

static void write_free(struct exporter *exporter, const struct event *event) {
    struct placed *buffer = &exporter->list->buffers[event->buffer];
    append_event(exporter, "free_requested", *buffer);
    append_event(exporter, "free_completed", *buffer);
    buffer->frames = 0;
    buffer->holder = NAME_BEFORE_PROFILE;
    append_event(exporter, "segment_unmap", *buffer);
    buffer->bytes = 0;
    follow_reserved(exporter, event->device);
}

static void write_failure(struct exporter *exporter, const struct places *places,
                          const struct event *event) {
    const struct failure *failure = &event->device->failure;
    begin_event(exporter, "oom", (int64_t)min_size(event->bytes, INT64_MAX));
    /* PyTorch's tools need this key even where it has no meaning. */
    write_number(exporter, "device_free", (int64_t)min_size(failure->headroom.free, INT64_MAX / 2));
    write_flag(exporter, "is_free_unknown", !failure->headroom.is_known);
    begin_list(exporter, "frames");
    if (event->scope) {
        append_frames(exporter, places, &failure->site, scope_holder(event->scope)->name);
    }
    append_dict(exporter);
}

static bool is_exported(const struct event *event) {
    return event->type == RECORD_INHERIT || event->type == RECORD_ALLOCATE ||
           event->type == RECORD_FREE || event->type == RECORD_REFUSE ||
           event->type == RECORD_RESERVED;
}

static bool survey_event(void *context, const ta_profile *profile, const struct event *event) {
    (void)profile;
    ((struct exporter *)context)->surveyed += is_exported(event);
    return true;
}

static bool export_event(void *context, const ta_profile *profile, const struct event *event) {
    struct exporter *exporter = context;
    if (profile->analysis.dropped.events != exporter->dropped || !is_exported(event) ||
        ++exporter->seen > exporter->surveyed ||
        event->device->number != exporter->list->device->number) {
        return true;
    }
    exporter->time = (int64_t)(event->time / 1000);
    if (event->type == RECORD_FREE) {
        write_free(exporter, event);
    } else if (event->type == RECORD_REFUSE) {
        write_failure(exporter, &profile->analysis.places, event);
    } else if (event->type == RECORD_RESERVED) {
        exporter->has_begun |= exporter->has_seen_reserved;
        exporter->has_seen_reserved = true;
        follow_reserved(exporter, event->device);
    } else if (!write_allocation(exporter, &profile->analysis, event)) {
        return false;
    }
    FILE *out = exporter->pickle.out;
    return !ferror(out) || flush_export(out) == TA_OK;
}

static bool write_events(struct exporter *exporter, const char *path, struct device_list *list) {
    exporter->list = list;
    exporter->seen = 0;
    exporter->next_address = IDLE_ADDRESS;
    exporter->has_begun = exporter->has_seen_reserved = false;
    if (!take_addresses(exporter, list->has_reserved ? list->device->peak_reserved : 0)) {
        return false;
    }
    ta_profile *profile = trace_replay(path, export_event, exporter);
    ta_profile_free(profile);
    if (profile && exporter->seen < exporter->surveyed) {
        ta_set_error(TA_ERROR_IO, "the trace %.700s changed while it was being read", path);
        return false;
    }
    return profile != NULL;
}

/* ---- The last state ---- */

static void append_segment(struct exporter *exporter, size_t device, struct placed range,
                           bool is_live) {
    struct pickle *pickle = &exporter->pickle;
    int64_t live = is_live ? range.bytes : 0;
    pickle_begin_dict(pickle);
    write_number(exporter, "device", (int64_t)device);
    write_number(exporter, "address", range.address);
    write_number(exporter, "total_size", range.bytes);
    write_number(exporter, "allocated_size", live);
    write_number(exporter, "active_size", live);
    write_number(exporter, "requested_size", live);
    write_number(exporter, "stream", 0);
    write_choice(exporter, "segment_type", range.bytes > (int64_t)MIB ? "large" : "small");
    write_number(exporter, "segment_pool_id", 0);
    pickle_integer(pickle, 0);
    pickle_pair(pickle);
    write_flag(exporter, "is_expandable", true);
    write_old_frames(exporter, 0);

    begin_list(exporter, "blocks");
    pickle_begin_dict(pickle);
    write_number(exporter, "address", range.address);
    write_number(exporter, "size", range.bytes);
    write_number(exporter, "requested_size", live);
    write_choice(exporter, "state", is_live ? "active_allocated" : "inactive");
    write_frames_of(exporter, &range);
    append_dict(exporter);
    append_dict(exporter);
}

static void write_segments(struct exporter *exporter) {
    begin_list(exporter, "segments");
    for (size_t i = 0; i < exporter->list_count; i++) {
        const struct device_list *list = &exporter->lists[i];
        if (list->idle > 0) {
            append_segment(exporter, i,
                           (struct placed){.address = IDLE_ADDRESS, .bytes = list->idle}, false);
        }
        for (size_t k = 0; k < list->capacity; k++) {
            if (list->buffers[k].bytes > 0) {
                append_segment(exporter, i, list->buffers[k], true);
            }
        }
    }
}

/* ---- The whole ---- */

static bool is_used(const struct device *device) {
    return device->peak > 0 || device->peak_reserved > 0 || device->failure.count > 0;
}

static bool keeps_its_number(const struct device *device) {
    return device->id.kind == TA_MEMORY_DEVICE && device->id.type == 0 && device->id.ordinal >= 0 &&
           device->id.ordinal < MAX_DEVICES;
}

static void give_number(struct exporter *exporter, const struct device *device, size_t number) {
    exporter->lists[number] = (struct device_list){
        .device = device,
        .has_reserved = device->knows_reserved && device->peak_reserved >= device->peak};
    exporter->list_count = max_size(exporter->list_count, number + 1);
}

/* cuda:N is device N, as PyTorch's users expect. The others take the lowest numbers left. */
static void number_devices(struct exporter *exporter, const struct analysis *survey) {
    for (const struct device *device = survey->devices; device; device = device->next) {
        if (is_used(device) && keeps_its_number(device)) {
            give_number(exporter, device, (size_t)device->id.ordinal);
        }
    }
    size_t number = 0;
    for (const struct device *device = survey->devices; device; device = device->next) {
        if (is_used(device) && !keeps_its_number(device)) {
            while (exporter->lists[number].device) {
                number++;
            }
            give_number(exporter, device, number);
        }
    }
}

/* What a reader of ours needs to be no surer of the snapshot than of the trace. */
static void write_origin(struct exporter *exporter, const ta_profile *survey) {
    const struct analysis *analysis = &survey->analysis;
    write_word(exporter, "tensalloc");
    pickle_begin_dict(&exporter->pickle);
    write_flag(exporter, "lacks_events",
               survey->flaw[0] || analysis->missed > 0 || analysis->dropped.is_any);
    begin_list(exporter, "unseen");
    for (name_id id = FIRST_NOTE; id < analysis->notes.count; id++) {
        write_name(exporter, names_text(&analysis->notes, id));
        pickle_append(&exporter->pickle);
    }
    begin_list(exporter, "devices");
    for (size_t i = 0; i < exporter->list_count; i++) {
        const struct device_list *list = &exporter->lists[i];
        if (list->device) {
            pickle_begin_dict(&exporter->pickle);
            write_number(exporter, "device", (int64_t)i);
            write_word(exporter, "name");
            write_name(exporter, list->device->name);
            write_number(exporter, "kind", list->device->id.kind);
            write_number(exporter, "type", list->device->id.type);
            write_number(exporter, "ordinal", list->device->id.ordinal);
            write_flag(exporter, "has_reserved", list->has_reserved);
            append_dict(exporter);
        }
    }
    pickle_end_dict(&exporter->pickle);
}

static ta_error write_snapshot(struct exporter *exporter, const char *path,
                               const ta_profile *survey, FILE *out) {
    struct pickle *pickle = &exporter->pickle;
    exporter->places = &survey->analysis.places;
    exporter->dropped = survey->analysis.dropped.events;
    number_devices(exporter, &survey->analysis);
    pickle_begin(pickle, out);
    pickle_begin_dict(pickle);
    write_origin(exporter, survey);
    begin_list(exporter, "device_traces");
    for (size_t i = 0; i < exporter->list_count; i++) {
        pickle_list(pickle);
        if (exporter->lists[i].device && !write_events(exporter, path, &exporter->lists[i])) {
            return ta_error_code();
        }
        pickle_append(pickle);
    }
    write_segments(exporter);
    if (exporter->name.failed) {
        no_memory_for("the snapshot");
        return TA_ERROR_OUT_OF_MEMORY;
    }
    pickle_end_dict(pickle);
    pickle_end(pickle);
    return flush_export(out);
}

ta_error ta_trace_write_snapshot(const char *path, FILE *out) {
    if (!path || !out) {
        return error_null_argument(__func__, path ? "out" : "path");
    }
    struct exporter exporter = {0};
    ta_profile *survey = trace_replay(path, survey_event, &exporter);
    ta_error error = survey ? write_snapshot(&exporter, path, survey, out) : ta_error_code();
    ta_profile_free(survey);
    for (size_t i = 0; i < exporter.list_count; i++) {
        free(exporter.lists[i].buffers);
    }
    free(exporter.frames_of_site);
    free(exporter.name.bytes);
    return error;
}
