/* A trace in the JSON of the Trace Event Format, which Perfetto opens. */
#include "alloc/error.h"
#include "tracking/report/report.h"
#include "tracking/report/text.h"
#include "tracking/trace/replay.h"

#include <inttypes.h>
#include <stdlib.h>
#include <tensalloc/trace.h>

struct beginning {
    uint64_t time;
    uint64_t thread;
};

struct exporter {
    FILE *out;
    struct text json;             /* not yet written */
    struct beginning *beginnings; /* by scope number */
    size_t capacity;
    int process;
    bool begun;
};

static void write_microseconds(struct text *json, const char *key, uint64_t nanoseconds) {
    text_printf(json, ",\"%s\":%" PRIu64 ".%03u", key, nanoseconds / 1000,
                (unsigned)(nanoseconds % 1000));
}

/* Leaves the event's object open. */
static void begin_event(struct exporter *exporter, char phase, const char *name, uint64_t time) {
    text_printf(&exporter->json, ",\n{\"ph\":\"%c\",\"pid\":%d,\"name\":", phase,
                exporter->process);
    text_json_string(&exporter->json, name);
    write_microseconds(&exporter->json, "ts", time);
}

static void write_counter(struct exporter *exporter, const char *name, const char *series,
                          uint64_t time, size_t bytes) {
    begin_event(exporter, 'C', name, time);
    text_printf(&exporter->json, ",\"args\":{\"%s\":%zu}}", series, bytes);
}

static void write_figures(struct text *json, const struct analysis *analysis,
                          const struct scope *scope) {
    const struct places *places = &analysis->places;
    const char *comma = "";
    text_printf(json, ",\"args\":{");
    for (size_t i = 0; i < LABEL_KINDS; i++) {
        if (scope->site.labels[i] != LABEL_UNSET) {
            text_printf(json, "%s\"%s\":", comma, label_keys[i]);
            text_json_string(json, names_text(&places->labels, scope->site.labels[i]));
            comma = ",";
        }
    }
    for (const struct account *account = scope_accounts(scope); account; account = account->next) {
        const ta_usage *usage = &account->usage;
        text_printf(json, "%s\"%s\":{\"total_bytes\":%zu", comma, account->device->name,
                    usage->total);
        if (!analysis->is_imported) {
            text_printf(json, ",\"peak_bytes\":%zu,\"scratch_bytes\":%zu,\"retained_bytes\":%zu",
                        usage->peak, usage->peak - usage->live, usage->live);
        }
        text_printf(json, "}");
        comma = ",";
    }
    text_printf(json, "}}");
}

/* Whether a scope that its thread began later is still open. */
static bool ends_out_of_order(const struct exporter *exporter, const struct analysis *analysis,
                              struct beginning ended) {
    for (const struct scope *scope = analysis->open_scopes;
         scope && exporter->beginnings[scope->number].time > ended.time; scope = scope->next_open) {
        if (exporter->beginnings[scope->number].thread == ended.thread) {
            return true;
        }
    }
    return false;
}

static void write_slice(struct exporter *exporter, const struct analysis *analysis,
                        const struct event *event) {
    struct text *json = &exporter->json;
    struct beginning beginning = exporter->beginnings[event->scope->number];
    const char *name = names_text(&analysis->places.names, event->scope->name);
    if (!ends_out_of_order(exporter, analysis, beginning)) {
        begin_event(exporter, 'X', name, beginning.time);
        write_microseconds(json, "dur", event->time - beginning.time);
        text_printf(json, ",\"tid\":%" PRIu64, beginning.thread);
        write_figures(json, analysis, event->scope);
        return;
    }
    /* Perfetto drops a thread's slice that does not nest, so this one gets a track of its own. */
    begin_event(exporter, 'b', name, beginning.time);
    text_printf(json, ",\"cat\":\"scope\",\"id\":%" PRIu64, beginning.time);
    write_figures(json, analysis, event->scope);
    begin_event(exporter, 'e', name, event->time);
    text_printf(json, ",\"cat\":\"scope\",\"id\":%" PRIu64 "}", beginning.time);
}

static void write_start(struct exporter *exporter, int rank) {
    exporter->begun = true;
    exporter->process = rank < 0 || rank == INT32_MAX ? 1 : rank + 1;
    text_printf(&exporter->json,
                "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{\"ph\":\"M\",\"pid\":%d,"
                "\"name\":\"process_name\",\"args\":{\"name\":\"tensalloc",
                exporter->process);
    if (rank >= 0) {
        text_printf(&exporter->json, " rank %d", rank);
    }
    text_printf(&exporter->json, "\"}}");
}

static bool write_event(struct exporter *exporter, const struct analysis *analysis,
                        const struct event *event) {
    switch (event->type) {
    case RECORD_OPEN_USER:
    case RECORD_OPEN_OP:
        if (!ARRAY_RESERVE(exporter->beginnings, exporter->capacity, event->scope->number + 1)) {
            return false;
        }
        exporter->beginnings[event->scope->number] = (struct beginning){event->time, event->thread};
        break;
    case RECORD_CLOSE:
        write_slice(exporter, analysis, event);
        break;
    case RECORD_INHERIT:
    case RECORD_ALLOCATE:
    case RECORD_FREE:
        write_counter(exporter, event->device->name, "live_bytes", event->time,
                      event->device->live);
        break;
    case RECORD_RESERVED:
        write_counter(exporter, event->device->name, "reserved_bytes", event->time,
                      event->device->reserved);
        break;
    case RECORD_SAMPLE:
        write_counter(exporter, "process", "rss_bytes", event->time, analysis->coverage.end.rss);
        break;
    case RECORD_STEP:
        begin_event(exporter, 'i', "end of step", event->time);
        text_printf(&exporter->json, ",\"s\":\"p\",\"args\":{\"step\":%zu}}", analysis->steps);
        break;
    case RECORD_REFUSE:
        begin_event(exporter, 'i', "out of memory", event->time);
        text_printf(&exporter->json, ",\"s\":\"p\",\"args\":{\"device\":\"%s\",\"bytes\":%zu}}",
                    event->device->name, event->bytes);
        break;
    case RECORD_STATE_END:
        begin_event(exporter, 'i', "earlier events were dropped", event->time);
        text_printf(&exporter->json,
                    ",\"s\":\"p\",\"args\":{\"events\":%" PRIu64 ",\"steps\":%zu}}",
                    analysis->events, analysis->steps);
        break;
    case RECORD_END:
        text_printf(&exporter->json, "\n]}\n");
        break;
    default:
        break;
    }
    return !exporter->json.failed;
}

static bool export_event(void *context, const ta_profile *profile, const struct event *event) {
    struct exporter *exporter = context;
    if (!exporter->begun) {
        write_start(exporter, profile->rank);
    }
    if (!write_event(exporter, &profile->analysis, event)) {
        return no_memory_for("the export");
    }
    (void)fwrite(exporter->json.bytes, 1, exporter->json.length, exporter->out);
    exporter->json.length = 0;
    return !ferror(exporter->out) || flush_export(exporter->out) == TA_OK;
}

ta_error ta_trace_write_perfetto(const char *path, FILE *out) {
    if (!path || !out) {
        return error_null_argument(__func__, path ? "out" : "path");
    }
    struct exporter exporter = {.out = out};
    ta_profile *profile = trace_replay(path, export_event, &exporter);
    ta_error error = profile ? flush_export(out) : ta_error_code();
    ta_profile_free(profile);
    free(exporter.beginnings);
    free(exporter.json.bytes);
    return error;
}
