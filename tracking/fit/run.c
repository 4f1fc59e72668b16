#include "tracking/fit/run.h"

#include "tracking/trace/replay.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_NEST_DEPTH = 64 };

/* A live buffer of the trace. */
struct link {
    uint32_t buffer;
    size_t op;      /* the scope number of its outermost op */
    size_t op_call; /* or 0 if it has none */
};

struct reader {
    struct run *run;
    size_t records;
    size_t buffers;
    size_t running_ops; /* outermost ones */
    struct link *links; /* by buffer number */
    size_t link_capacity;
    size_t *calls; /* by scope number: the record that opened an outermost op, or else 0 */
    size_t call_capacity;
};

static uint64_t mix(uint64_t key, uint64_t word) {
    key = hash_address(key ^ word) + 1;
    return key ^ key >> 32;
}

/* Runs number their texts differently, so a key is made of the texts' hashes. */
static uint64_t mix_text(uint64_t key, const struct names *table, name_id id) {
    return mix(key, table->keys[id].hash);
}

/* A user's scope may have the number of the step, or the size itself, in its name. */
static uint64_t mix_scope(uint64_t key, const struct places *places, const struct scope *scope) {
    if (scope->is_op) {
        return mix_text(key, &places->names, scope->name);
    }
    for (const char *at = names_text(&places->names, scope->name); *at; at++) {
        key = *at >= '0' && *at <= '9' ? key : mix(key, (unsigned char)*at);
    }
    return key;
}

static void find_keys(const struct places *places, const struct live_buffer *live,
                      uint64_t keys[KEY_KINDS]) {
    const name_id *labels = site_of(places, live->charge.site)->labels;
    uint64_t key = mix(0, live->charge.source);
    for (size_t label = 1; label <= LABEL_KINDS; label++) {
        key = label == TA_LABEL_LINE ? key : mix_text(key, &places->labels, labels[label - 1]);
    }
    keys[LOOSE_KEY] = live->scope ? mix_scope(key, places, scope_holder(live->scope)) : key;
    key = mix_text(keys[LOOSE_KEY], &places->labels, labels[TA_LABEL_LINE - 1]);
    for (struct scope *scope = live->scope; scope; scope = scope_or_open_ancestor(scope->parent)) {
        key = mix_scope(key, places, scope);
    }
    keys[EXACT_KEY] = key;
}

static bool refuse_length(const struct reader *reader, size_t limit, const char *things) {
    ta_set_error(TA_ERROR_UNSUPPORTED,
                 "the run at %zu has more than %zu %s: record fewer steps, since three are enough",
                 reader->run->value, limit, things);
    return false;
}

static bool add_event(struct run_device *device, uint32_t buffer) {
    if (!ARRAY_RESERVE(device->events, device->event_capacity, device->event_count + 1)) {
        return no_memory_for("a run's events");
    }
    device->events[device->event_count++] = buffer;
    return true;
}

static bool add_buffer(struct reader *reader, const struct analysis *analysis,
                       const struct event *event) {
    if (++reader->buffers > MAX_RUN_BUFFERS) {
        return refuse_length(reader, MAX_RUN_BUFFERS, "buffers");
    }
    struct run_device *device = &reader->run->devices[event->device->number];
    const struct live_buffer *live = &analysis->buffers[event->buffer];
    bool is_older =
        event->type == RECORD_INHERIT || (analysis->is_imported && analysis->coverage.is_loading);
    size_t depth = is_older ? 0 : min_size(analysis->nest.depth, MAX_NEST_DEPTH);
    name_id nest = 0;
    if (depth > 0) {
        const name_id *outermost = analysis->nest.names + analysis->nest.depth - depth;
        nest = names_intern(&reader->run->nests,
                            name_key_of_bytes(outermost, depth * sizeof *outermost));
    }
    if (nest == NO_NAME || !ARRAY_RESERVE(device->buffers, device->capacity, device->count + 1) ||
        !ARRAY_RESERVE(reader->links, reader->link_capacity, event->buffer + 1)) {
        return no_memory_for("a run's buffers");
    }
    struct run_buffer *buffer = &device->buffers[device->count];
    *buffer = (struct run_buffer){.bytes = event->bytes,
                                  .born = (uint32_t)device->event_count,
                                  .freed = NEVER,
                                  .step = (uint32_t)analysis->steps,
                                  .nest = nest,
                                  .is_older = is_older};
    find_keys(&analysis->places, live, buffer->keys);
    struct link *link = &reader->links[event->buffer];
    *link = (struct link){.buffer = (uint32_t)device->count++};
    const struct scope *holder = live->scope ? scope_holder(live->scope) : NULL;
    if (holder && holder->is_op) {
        link->op = holder->number;
        link->op_call = reader->calls[holder->number];
    }
    device->device = event->device;
    device->bytes += (double)event->bytes;
    device->concurrent_bytes += reader->running_ops > 1 ? (double)event->bytes : 0;
    if (event->device->peak_serial == live->charge.serial) {
        device->peak_event = buffer->born;
    }
    return add_event(device, link->buffer);
}

static bool end_buffer(struct reader *reader, const struct event *event) {
    struct run_device *device = &reader->run->devices[event->device->number];
    const struct link *link = &reader->links[event->buffer];
    struct run_buffer *buffer = &device->buffers[link->buffer];
    buffer->freed = (uint32_t)device->event_count;
    buffer->is_scratch = link->op_call != 0 && reader->calls[link->op] == link->op_call;
    for (size_t kind = 0; buffer->is_scratch && kind < KEY_KINDS; kind++) {
        buffer->keys[kind] = mix(buffer->keys[kind], 1);
    }
    return add_event(device, link->buffer);
}

static bool take_event(void *context, const ta_profile *profile, const struct event *event) {
    struct reader *reader = context;
    if (++reader->records > MAX_RUN_RECORDS) {
        return refuse_length(reader, MAX_RUN_RECORDS, "records");
    }
    switch (event->type) {
    case RECORD_STATE_END:
        ta_set_error(
            TA_ERROR_UNSUPPORTED,
            "the run at %zu has dropped its first events to keep to its trace limit, and a "
            "prediction needs them all: record a few steps without a limit",
            reader->run->value);
        return false;
    case RECORD_OPEN_OP:
        if (!ARRAY_RESERVE(reader->calls, reader->call_capacity, event->scope->number + 1)) {
            return no_memory_for("a run's ops");
        }
        if (scope_holder(event->scope) == event->scope) {
            reader->calls[event->scope->number] = reader->records;
            reader->running_ops++;
        }
        return true;
    case RECORD_CLOSE:
        if (event->scope->is_op && reader->calls[event->scope->number] != 0) {
            reader->running_ops--;
            reader->calls[event->scope->number] = 0;
        }
        return true;
    case RECORD_INHERIT:
    case RECORD_ALLOCATE:
        return add_buffer(reader, &profile->analysis, event);
    case RECORD_FREE:
        return end_buffer(reader, event);
    case RECORD_DESCRIBE: {
        struct run_device *device = &reader->run->devices[event->device->number];
        device->buffers[reader->links[event->buffer].buffer].shape =
            profile->analysis.buffers[event->buffer].charge.description.shape;
        return true;
    }
    default:
        return true;
    }
}

bool run_read(struct run *run, const char *path, size_t value) {
    run->value = value;
    struct name_key empty = name_key_of("");
    if (!names_init(&run->nests, &empty, 1, MAX_RUN_BUFFERS)) {
        return no_memory_for("a run's ops");
    }
    struct reader reader = {.run = run};
    run->profile = trace_replay(path, take_event, &reader);
    free(reader.links);
    free(reader.calls);
    return run->profile != NULL;
}

void run_destroy(struct run *run) {
    for (size_t i = 0; i < MAX_DEVICES; i++) {
        free(run->devices[i].buffers);
        free(run->devices[i].events);
    }
    names_destroy(&run->nests);
    ta_profile_free(run->profile);
}

const struct run_device *run_device_named(const struct run *run, const char *name) {
    static const struct run_device unused;
    for (const struct device *each = run->profile->analysis.devices; each; each = each->next) {
        if (strcmp(each->name, name) == 0) {
            return &run->devices[each->number];
        }
    }
    return &unused;
}

bool run_ran_out_of_memory(const struct run *run) {
    for (const struct device *each = run->profile->analysis.devices; each; each = each->next) {
        if (each->failure.bytes > 0) {
            return true;
        }
    }
    return false;
}
