/* Arrays that grow, and small numbers to index them with. */
#ifndef TRACKING_ANALYSIS_ARRAY_H
#define TRACKING_ANALYSIS_ARRAY_H

#include "alloc/compiler.h"

#include <stdbool.h>

/* Makes room for `needed` items, the new ones zeroed. False if there is no memory for them. */
#define ARRAY_RESERVE(items, capacity, needed)                                                     \
    (LIKELY((needed) <= (capacity)) ||                                                             \
     array_grow((void *)&(items), &(capacity), needed, sizeof(__typeof__(*(items)))))

bool array_grow(void *address_of_items, size_t *capacity, size_t needed, size_t item_size);

/* Hands out the number that was given back last, or else the next new one. Traces rely on this
 * rule to leave the numbers of new scopes and buffers unwritten. Zero is an empty set. */
struct numbers {
    size_t count; /* of those ever handed out */
    size_t *spare;
    size_t spare_count;
    size_t capacity;
};

/* After this, one take cannot fail, and it returns `count` at most. */
static inline bool numbers_reserve(struct numbers *numbers) {
    return ARRAY_RESERVE(numbers->spare, numbers->capacity, numbers->count + 1);
}

static inline size_t numbers_take(struct numbers *numbers) {
    return numbers->spare_count > 0 ? numbers->spare[--numbers->spare_count] : numbers->count++;
}

static inline void numbers_give_back(struct numbers *numbers, size_t number) {
    numbers->spare[numbers->spare_count++] = number;
}

#endif
