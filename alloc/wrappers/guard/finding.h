/* A fault, and its wording. */
#ifndef ALLOC_GUARD_FINDING_H
#define ALLOC_GUARD_FINDING_H

#include "alloc/wrappers/guard/block.h"

enum { FINDING_TEXT_SIZE = 640 };

/* It holds a copy of the record, so it can be made under the guard's lock and told after. */
struct finding {
    struct damage damage; /* for a bad free, `first` is the pointer's offset */
    struct block block;   /* of size 0 for a pointer into none */
    struct finding *next;
};

/* Writes the running op's name as one line of whole characters, and returns the step. Call it with
 * no lock held. */
size_t name_running_op(char name[OP_NAME_SIZE]);

/* The result points into `finding` and `text`. */
ta_fault finding_describe(const struct finding *finding, char text[FINDING_TEXT_SIZE]);

#endif
