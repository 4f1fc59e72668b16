/* The sentences that say how far the table can be trusted. */
#include "tracking/report/report.h"
#include "tracking/report/text.h"

#include <string.h>

enum { PARAGRAPH_BYTES = MAX_NAME_BYTES + 64 };

/* Cuts the next word off `*rest`. A number stays with its unit. */
static const char *take_word(char **rest) {
    char *word = *rest;
    char *space = strchr(word, ' ');
    while (space && space > word && space[-1] >= '0' && space[-1] <= '9') {
        space = strchr(space + 1, ' ');
    }
    *rest = space ? space + 1 : NULL;
    if (space) {
        *space = '\0';
    }
    return word;
}

void write_hanging(struct text *out, struct text *paragraph, size_t indent, size_t width) {
    size_t column = 0;
    width -= indent;
    for (char *rest = paragraph->bytes; rest;) {
        const char *word = take_word(&rest);
        if (column > 0) {
            bool fits = column + 1 + name_columns(word) <= width;
            text_printf(out, "%s%*s", fits ? " " : "\n", fits ? 0 : (int)indent, "");
            column = fits ? column + 1 : 0;
        }
        column += text_name(out, word, width);
    }
    text_printf(out, "%s", column > 0 ? "\n" : "");
    *paragraph = text_in(paragraph->bytes, paragraph->capacity);
}

void write_paragraph(struct text *out, struct text *paragraph, size_t width) {
    write_hanging(out, paragraph, 0, width);
}

static void describe_growth(struct text *text, const struct growth *growth) {
    const char *apart = growth->imports > 0 ? ", apart from its imports" : "";
    if (growth->rest < MIB) {
        text_printf(text, "The process grew by less than 1 MiB%s.", apart);
    } else {
        /* Rounded down, so that 100% means all. */
        double share = (double)(growth->rest - growth->unexplained) / (double)growth->rest;
        text_printf(text,
                    "This report explains about %d%% of the %s that the process grew by%s; %s is "
                    "unexplained.",
                    (int)(100 * share), report_size(growth->rest).text, apart,
                    report_size(growth->unexplained).text);
    }
    if (growth->imports > 0) {
        text_printf(text, " The imports took %s.", report_size(growth->imports).text);
    }
    /* Every job pages in some code as it runs, which is not worth a line of the screen. */
    if (growth->files >= max_size(MIB, growth->rest / 20)) {
        text_printf(text, " Another %s is code and files, which the kernel can drop.",
                    report_size(growth->files).text);
    }
    if (growth->has_untouched) {
        text_printf(text, " Some tracked pages are not in memory, so more may be unexplained.");
    }
}

void report_write_opening(struct text *out, const struct report *report, size_t width) {
    char bytes[PARAGRAPH_BYTES];
    struct text paragraph = text_in(bytes, sizeof bytes);
    if (report->dropped.is_any) {
        text_printf(&paragraph, "%s", report->dropped_text);
        write_paragraph(out, &paragraph, width);
    }
    if (report->coverage.count > 1) {
        describe_growth(&paragraph, &report->growth);
        write_paragraph(out, &paragraph, width);
    }
    for (size_t i = 0; i < report->unseen.count; i++) {
        text_printf(&paragraph, "Not seen: %s.", report->unseen.names[i]);
        write_paragraph(out, &paragraph, width);
    }
}

static const char *const memory_words[MEMORY_KINDS] = {"tracked", "untracked", "shared",
                                                       "children's"};

/* A sentence such as "LEAD tracked, shared memory.", if any memory has that finding. */
static void list_memory(struct text *text, const char *lead, const struct verdict *verdict,
                        enum finding finding) {
    for (size_t i = 0; i < MEMORY_KINDS; i++) {
        if (verdict->of[i].finding == finding) {
            text_printf(text, "%s %s", lead, memory_words[i]);
            lead = ",";
        }
    }
    text_printf(text, "%s", verdict_has(verdict, finding) ? " memory." : "");
}

static bool has_leak_by_the_call(const struct report *report) {
    bool found = false;
    for (size_t i = 0; i < report->device_count; i++) {
        for (size_t k = 0; k < report->devices[i].leak_count; k++) {
            found |= report->devices[i].leaks[k].unit == UNIT_CALL;
        }
    }
    return found;
}

/* Not if events or children were missed, which more of the same run would not make up for. */
static bool lacks_only_evidence(const struct report *report) {
    return !report->warning && !report->shortfall[0] &&
           report->verdict.of[MEMORY_CHILDREN].finding != FOUND_NOTHING_SURE;
}

void report_write_verdict(struct text *out, const struct report *report, size_t width) {
    const struct verdict *verdict = &report->verdict;
    char bytes[PARAGRAPH_BYTES];
    struct text paragraph = text_in(bytes, sizeof bytes);
    for (size_t i = 0; i < MEMORY_KINDS; i++) {
        if (verdict->of[i].finding == FOUND_GROWING) {
            text_printf(&paragraph, "Still growing: %s memory, by %s so far.", memory_words[i],
                        report_size(verdict->of[i].growth).text);
            write_paragraph(out, &paragraph, width);
        }
    }
    if (has_leak_by_the_call(report)) {
        text_printf(
            &paragraph,
            "Growth by the call may also be data that was still loading when the run ended.");
        write_paragraph(out, &paragraph, width);
    }
    if (verdict_is_that_nothing_grows(verdict)) {
        text_printf(&paragraph, "Nothing keeps growing.");
    } else if (verdict_has(verdict, FOUND_NOTHING_SURE)) {
        list_memory(&paragraph, "Not checked for growth:", verdict, FOUND_NOTHING_SURE);
        if (lacks_only_evidence(report)) {
            text_printf(&paragraph, " A longer loop, or marked steps, may tell.");
        }
    } else if (!verdict_has(verdict, FOUND_GROWING)) {
        text_printf(&paragraph, "No growth was found in this process.");
    }
    write_paragraph(out, &paragraph, width);
}
