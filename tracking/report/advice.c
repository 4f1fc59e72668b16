/* What to change first: tries each edit on the step that has the peak, and ranks what they save. */
#include "tracking/advice/edits.h"
#include "tracking/analysis/blocks.h"
#include "tracking/report/report.h"
#include "tracking/report/text.h"

#include <stdlib.h>
#include <string.h>

/* As parts of the peak: the least that is worth saving, the most that the draft may lack, and the
 * most that leaks may have added. */
enum { LEAST_SAVING = 20, MOST_LEFT_OUT = 20, MOST_LEAKED = 10 };

static void word_batch(struct text *out, const struct proposal *proposal) {
    text_printf(out, "Halve the batch%s.",
                proposal->is_training ? ", and accumulate the gradients of both halves" : "");
}

static void word_checkpointing(struct text *out, const struct proposal *proposal) {
    char blocks[MAX_NAME_BYTES + 1];
    copy_without_numbers(blocks, proposal->module, block_length(proposal->module));
    text_printf(out, "Checkpoint each block %s%s.", blocks,
                proposal->has_other_blocks ? ", and the other numbered blocks" : "");
}

static void word_optimizer(struct text *out, const struct proposal *proposal) {
    static const char *const names[] = {[OPTIMIZER_PLAIN_SGD] = "SGD without momentum",
                                        [OPTIMIZER_MOMENTUM] = "SGD with momentum",
                                        [OPTIMIZER_ADAFACTOR] = "Adafactor"};
    text_printf(out, "Use an optimizer with less state: %s.", names[proposal->optimizer]);
}

static void word_chunking(struct text *out, const struct proposal *proposal) {
    text_printf(out, "Run each %s%s%s on %d chunks of its rows, into one result.", proposal->op,
                proposal->line ? " at " : "", proposal->line ? proposal->line : "", CHUNKS);
}

#define KINDS(a, b) (1U << (a) | 1U << (b))

static const struct change {
    const char *name;
    bool (*edit)(struct draft *draft, struct proposal *proposal);
    void (*word)(struct text *out, const struct proposal *proposal);
    /* At any moment it can save no more than this share of the buffers of these kinds. */
    double share;
    unsigned kinds;
} changes[] = {
    {"batch", edit_halve_batch, word_batch, .75,
     KINDS(KIND_NONE, KIND_INPUT) | KINDS(KIND_ACTIVATION, KIND_CACHE)},
    {"checkpointing", edit_checkpoint_blocks, word_checkpointing, 1,
     KINDS(KIND_ACTIVATION, KIND_CACHE) | 1U << KIND_CAST},
    {"optimizer", edit_shrink_optimizer_state, word_optimizer, 1, 1U << KIND_STATE},
    {"chunking", edit_chunk_op, word_chunking, 1 - 1. / CHUNKS, 1U << KIND_NONE},
};
enum { CHANGES = sizeof changes / sizeof *changes };

/* The peak may move out of its step, as to the loading of a checkpoint or to an evaluation. */
static size_t least_peak_elsewhere(const struct device_report *device, const struct draft *draft,
                                   const struct change *change) {
    enum kind kinds[PLOTTED_ROLES];
    for (size_t slot = 0; slot < PLOTTED_ROLES; slot++) {
        kinds[slot] = kind_of_role(device->plotted_roles[slot]);
    }
    double least = 0;
    for (size_t i = 0; i < device->point_count; i++) {
        const struct point *point = &device->points[i];
        size_t held[KIND_OTHER + 1] = {0};
        for (size_t slot = 0; slot < PLOTTED_ROLES; slot++) {
            held[kinds[slot]] += point->roles.bytes[slot];
        }
        /* The temporaries of an update go with the optimizer that made them. */
        bool is_update = held[KIND_GRADIENT] > held[KIND_ACTIVATION] && held[KIND_STATE] > 0;
        unsigned saved = change->kinds | (is_update && change->kinds >> KIND_STATE & 1)
                                             << KIND_NONE;
        double left = (double)point->bytes;
        for (unsigned kind = 0; kind <= KIND_OTHER; kind++) {
            left -= saved >> kind & 1 ? change->share * (double)held[kind] : 0;
        }
        bool is_elsewhere = point->event <= draft->start || point->event > draft->end;
        least = is_elsewhere && left > least ? left : least;
    }
    return (size_t)least;
}

/* `left_out` is what the draft lacks at the peak. */
static void try_change(struct report *report, struct device_report *out, const struct draft *draft,
                       size_t left_out, const struct change *change) {
    struct draft edited = draft_copy(draft);
    struct proposal proposal = {0};
    bool applies = !edited.failed && change->edit(&edited, &proposal);
    size_t peak = out->peak;
    if (applies) {
        peak = max_size(draft_peak(&edited) + left_out, least_peak_elsewhere(out, draft, change));
    }
    report->failed |= edited.failed;
    free(edited.buffers);
    char *bytes =
        peak < out->peak - out->peak / LEAST_SAVING ? report_array(report, ADVICE_BYTES, 1) : NULL;
    if (bytes) {
        struct text text = text_in(bytes, ADVICE_BYTES);
        change->word(&text, &proposal);
        size_t place = out->advice_count++;
        for (; place > 0 && out->advice[place - 1].peak > peak; place--) {
            out->advice[place] = out->advice[place - 1];
        }
        out->advice[place] = (struct advice){change->name, bytes, peak};
    }
}

/* A run that ran out of memory never reached its peak, and one that leaks has none. */
static bool has_true_peak(const struct device_report *device) {
    size_t leaked = 0;
    for (size_t i = 0; i < device->leak_count; i++) {
        leaked += device->leaks[i].growth;
    }
    return leaked <= device->peak / MOST_LEAKED &&
           (device->failed.failure.count == 0 || device->failed.went_on);
}

/* The edits model PyTorch's own training step. Keras, whose variables are named by paths with
 * slashes, updates in other ways and in a graph's own order. */
static bool is_of_keras(const struct analysis *analysis) {
    const struct names *texts = &analysis->descriptions.texts;
    for (name_id id = FIRST_DESCRIPTION_TEXT; id < texts->count; id++) {
        if (strchr(names_text(texts, id), '/')) {
            return true;
        }
    }
    return false;
}

void report_take_advice(struct report *report, struct device_report *out,
                        const struct analysis *analysis, const struct device *device) {
    out->advice = report_array(report, CHANGES, sizeof *out->advice);
    if (!out->advice || analysis->is_imported || !has_true_peak(out) || is_of_keras(analysis)) {
        return;
    }
    struct draft draft = draft_of_peak(analysis, device);
    size_t left_out = out->peak - min_size(out->peak, draft_peak(&draft));
    for (size_t i = 0; i < CHANGES && !draft.failed && left_out <= out->peak / MOST_LEFT_OUT; i++) {
        try_change(report, out, &draft, left_out, &changes[i]);
    }
    report->failed |= draft.failed;
    free(draft.buffers);
}
