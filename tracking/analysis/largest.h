/* The largest few of any number of buffers, in constant space. */
#ifndef TRACKING_ANALYSIS_LARGEST_H
#define TRACKING_ANALYSIS_LARGEST_H

#include "tracking/analysis/charge.h"

enum { MAX_LARGEST = 32 };

/* Set `count` to 0 to empty it. */
struct largest {
    size_t count;
    size_t smallest;                  /* the index of the item to replace next, once it is full */
    struct charge items[MAX_LARGEST]; /* in no order */
};

/* Keeps a copy of the charge, if it is among the largest so far. Of equal ones the older wins, so
 * the result does not depend on the order of the calls. */
void largest_consider(struct largest *largest, const struct charge *charge);

/* Puts the largest first. Nothing may be considered afterwards. */
void largest_sort(struct largest *largest);

#endif
