#include "tracking/trace/writer.h"

#include "alloc/host/jemalloc_base.h"
#include "tracking/trace/state.h"

#include <string.h>

struct trace_writer *trace_writer_new(const ta_profile_options *options,
                                      const struct analysis *analysis) {
    const char *path = options->trace_path;
    size_t path_size = strlen(path) + 1;
    /* Not from malloc, which may be observed, and would count this as the program's. */
    struct trace_writer *writer = record_alloc(sizeof *writer + path_size);
    if (!writer) {
        ta_set_error(TA_ERROR_OUT_OF_MEMORY, "out of memory: no room for a trace's writer");
        return NULL;
    }
    *writer = (struct trace_writer){0};
    if (output_open(&writer->output, path, options->trace_limit) != TA_OK) {
        record_free(writer);
        return NULL;
    }
    writer->analysis = analysis;
    writer->rank = options->rank;
    writer->names = FIRST_SCOPE_NAME;
    writer->label_texts = FIRST_LABEL_TEXT;
    writer->roles = FIRST_ROLE;
    writer->description_texts = FIRST_DESCRIPTION_TEXT;
    writer->shapes = FIRST_SHAPE;
    memcpy(writer->path, path, path_size);
    return writer;
}

void trace_writer_free(struct trace_writer *writer) {
    output_close(&writer->output);
    record_free(writer);
}

static void define_texts(struct trace_writer *writer, enum record_type type,
                         const struct names *table, size_t *written) {
    for (; *written < table->count; ++*written) {
        const struct name_key *key = &table->keys[*written];
        output_append(&writer->output,
                      &(struct record){.type = type, .fields = {key->length}, .text = key->text});
    }
}

static NOINLINE void define_descriptions(struct trace_writer *writer) {
    const struct descriptions *tables = &writer->analysis->descriptions;
    define_texts(writer, RECORD_ROLE, &tables->roles, &writer->roles);
    define_texts(writer, RECORD_DESCRIPTION_TEXT, &tables->texts, &writer->description_texts);
    for (; writer->shapes < tables->shapes.count; writer->shapes++) {
        unsigned char bytes[MAX_SHAPE_BYTES];
        size_t length = shape_encode(shape_of(tables, (name_id)writer->shapes), bytes);
        output_append(&writer->output, &(struct record){.type = RECORD_SHAPE,
                                                        .fields = {length},
                                                        .text = (const char *)bytes});
    }
}

static NOINLINE void define_places_and_devices(struct trace_writer *writer) {
    const struct analysis *analysis = writer->analysis;
    define_texts(writer, RECORD_NAME, &analysis->places.names, &writer->names);
    define_texts(writer, RECORD_LABEL_TEXT, &analysis->places.labels, &writer->label_texts);
    for (; writer->devices < analysis->device_count; writer->devices++) {
        struct device_id id = analysis->device_by_number[writer->devices]->id;
        output_append(&writer->output, &(struct record){.type = RECORD_DEVICE,
                                                        .fields = {id.kind, (uint32_t)id.ordinal,
                                                                   (uint32_t)id.type}});
    }
}

/* Whether the analysis is exactly as far as a reader that has taken this record. The first two come
 * ahead of the record of their event. */
static bool completes_event(enum record_type type) {
    return type != RECORD_THREAD && type != RECORD_RETAINER && type != RECORD_END;
}

/* The state may take half of a part, which leaves the other half to events. */
static NOINLINE void write_state(struct trace_writer *writer) {
    struct output *output = &writer->output;
    size_t room = output->part_bytes / 2;
    /* The state has every text, so none may be defined after it. */
    define_descriptions(writer);
    writer->state_bytes = state_write(writer->analysis, output, room);
    if (writer->state_bytes > room) {
        output_stop(output, STATE_TOO_LARGE);
        return;
    }
    output_append(output, &(struct record){
                              .type = RECORD_STATE_END,
                              .fields = {STATE_LAYOUT, writer->time, (uint64_t)writer->rank + 1}});
    output->needs_state = false;
    writer->thread = 0;
}

void trace_write(struct trace_writer *writer, struct record *record) {
    if (!writer->output.is_open) {
        return;
    }
    const struct analysis *analysis = writer->analysis;
    if (UNLIKELY(writer->names < analysis->places.names.count ||
                 writer->label_texts < analysis->places.labels.count ||
                 writer->devices < analysis->device_count)) {
        define_places_and_devices(writer);
    }
    if (record->type == RECORD_DESCRIBE) {
        define_descriptions(writer);
    }
    if (record_is_timed(record->type)) {
        record->elapsed = analysis->time - writer->time;
        writer->time = analysis->time;
    }
    output_append(&writer->output, record);
    if (UNLIKELY(writer->output.needs_state) && completes_event(record->type)) {
        write_state(writer);
    }
}

void trace_write_thread(struct trace_writer *writer, int thread) {
    if (thread != writer->thread) {
        writer->thread = thread;
        trace_write(writer, &(struct record){.type = RECORD_THREAD, .fields = {(uint64_t)thread}});
    }
}
