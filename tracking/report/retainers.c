/* Says what keeps a leak alive, in words and as JSON. */
#include "tracking/report/report.h"
#include "tracking/report/text.h"

enum { PHRASE_BYTES = MAX_NAME_BYTES + 128, SUMMARY_BYTES = (TA_MAX_RETAINERS + 1) * PHRASE_BYTES };

/* ---- In words ---- */

static void describe_retainer(struct text *text, const ta_retainer *retainer) {
    switch (retainer->how) {
    case TA_RETAINED_BY_VIEWS:
        text_printf(text, "%s, through views that use only %s", retainer->name,
                    report_size(retainer->used_bytes).text);
        break;
    case TA_RETAINED_BY_GRAPH:
        text_printf(text, "the autograd graph of %s", retainer->name);
        break;
    case TA_RETAINED_AS_GARBAGE:
        text_printf(text, "garbage that waits for the cycle collector, in %s", retainer->name);
        break;
    default:
        text_printf(text, "%s", retainer->name);
    }
}

static void describe_share(struct text *text, size_t part, size_t whole) {
    if (part == whole) {
        text_printf(text, "all %s", report_size(whole).text);
    } else {
        text_printf(text, "%s of %s", report_size(part).text, report_size(whole).text);
    }
}

/* `live` is what the leak holds by the time of the report. */
static void summarize(struct text *text, const struct search *search, size_t live) {
    for (size_t i = 0; i < search->retainer_count; i++) {
        text_printf(text, i == 0 ? "held by " : "; and by ");
        describe_retainer(text, &search->retainers[i]);
        text_printf(text, ": ");
        describe_share(text, search->retainers[i].bytes, search->bytes);
    }
    if (search->retainer_count == 0 && search->found > 0) {
        text_printf(text, "held by no one variable: ");
        describe_share(text, search->found, search->bytes);
    }
    /* A buffer or two of the leak's op are often on their way through native code. */
    size_t missing = search->bytes - search->found;
    if (missing > search->bytes / 8) {
        text_printf(text, search->found > 0 ? "; not found: " : "what holds it was not found: ");
        describe_share(text, missing, search->bytes);
        text_printf(text, search->gave_up ? ", since the search gave up"
                                          : ", which native code may hold");
    }
    if (search->bytes != live && search->steps > 0) {
        text_printf(text, " (searched after step %zu)", search->steps);
    } else if (search->bytes < live) {
        text_printf(text, " (searched earlier in the run)");
    }
}

void report_write_search(struct text *out, const struct search *search, size_t live, size_t width) {
    char bytes[SUMMARY_BYTES] = "";
    struct text summary = text_in(bytes, sizeof bytes);
    if (search->bytes == 0) {
        return;
    }
    summarize(&summary, search, live);
    text_printf(out, "  ");
    write_hanging(out, &summary, 4, width);
}

/* ---- As JSON ---- */

static void write_retainer(struct text *out, const ta_retainer *retainer) {
    static const char *const ways[RETENTIONS] = {"directly", "views", "graph", "garbage"};
    text_printf(out, "{\"name\": ");
    text_json_string(out, retainer->name);
    text_printf(out, ", \"how\": \"%s\", \"bytes\": %zu, \"used_bytes\": ", ways[retainer->how],
                retainer->bytes);
    if (retainer->how == TA_RETAINED_BY_VIEWS) {
        text_printf(out, "%zu}", retainer->used_bytes);
    } else {
        text_printf(out, "null}");
    }
}

void report_json_search(struct text *out, const struct search *search, size_t live) {
    char bytes[SUMMARY_BYTES] = "";
    struct text words = text_in(bytes, sizeof bytes);
    text_printf(out, "\"held_by\": %s", search->retainer_count > 0 ? "" : "null");
    if (search->retainer_count > 0) {
        describe_retainer(&words, &search->retainers[0]);
        text_json_string(out, bytes);
    }
    if (search->bytes == 0) {
        text_printf(out, ", \"search\": null");
        return;
    }
    text_printf(out,
                ", \"search\": {\"step\": %zu, \"bytes\": %zu, \"found_bytes\": %zu, "
                "\"gave_up\": %s, \"retainers\": [",
                search->steps, search->bytes, search->found, search->gave_up ? "true" : "false");
    for (size_t i = 0; i < search->retainer_count; i++) {
        text_printf(out, "%s", i > 0 ? ", " : "");
        write_retainer(out, &search->retainers[i]);
    }
    words = text_in(bytes, sizeof bytes);
    summarize(&words, search, live);
    text_printf(out, "], \"summary\": ");
    text_json_string(out, bytes);
    text_printf(out, "}");
}
