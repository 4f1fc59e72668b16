/* Changes to a program, each as its effect on a draft. docs/roles.md says what each assumes.
 *
 * An edit returns false if it does not apply to this program. Otherwise it has changed the draft,
 * and said in `proposal` what the user would do. */
#ifndef TRACKING_ADVICE_EDITS_H
#define TRACKING_ADVICE_EDITS_H

#include "tracking/advice/draft.h"

enum { CHUNKS = 4 };

enum optimizer { OPTIMIZER_PLAIN_SGD, OPTIMIZER_MOMENTUM, OPTIMIZER_ADAFACTOR };

/* The texts are the analysis's. */
struct proposal {
    bool is_training;   /* for a smaller batch */
    size_t block_count; /* for checkpointing, with a module of the first block */
    const char *module;
    bool has_other_blocks; /* whose paths differ by more than their numbers */
    enum optimizer optimizer;
    const char *op, *line; /* for chunking; the line may be NULL */
};

bool edit_halve_batch(struct draft *draft, struct proposal *proposal);
bool edit_checkpoint_blocks(struct draft *draft, struct proposal *proposal);
bool edit_shrink_optimizer_state(struct draft *draft, struct proposal *proposal);
bool edit_chunk_op(struct draft *draft, struct proposal *proposal);

#endif
