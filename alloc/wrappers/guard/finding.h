/* A fault that the guard has found, and the message that describes it. */
#ifndef ALLOC_WRAPPERS_GUARD_FINDING_H
#define ALLOC_WRAPPERS_GUARD_FINDING_H

#include "alloc/wrappers/guard/block.h"

enum { FINDING_TEXT_SIZE = 640 };

/* It holds a copy of the block's record, so that it can be made under the guard's lock and reported
 * after that is released. */
struct finding {
    struct damage damage; /* for a bad free, `first` is the pointer's offset */
    struct block block;   /* its size is 0 if the pointer is in no block */
    struct finding *next;
};

/* Writes the running op's name as one line of whole characters, and returns the step. Call it with
 * no lock held. */
size_t name_running_op(char name[OP_NAME_SIZE]);

/* The result points into `finding` and `text`. */
ta_fault finding_describe(const struct finding *finding, char text[FINDING_TEXT_SIZE]);

#endif
