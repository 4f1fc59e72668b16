#include "tracking/analysis/largest.h"

#include <assert.h>
#include <stdlib.h>

static bool ranks_above(const struct charge *a, const struct charge *b) {
    return a->bytes != b->bytes ? a->bytes > b->bytes : a->serial < b->serial;
}

void largest_consider(struct largest *largest, const struct charge *charge) {
    assert(largest->count <= MAX_LARGEST);
    struct charge *items = largest->items;
    if (largest->count < MAX_LARGEST) {
        items[largest->count++] = *charge;
    } else if (ranks_above(charge, &items[largest->smallest])) {
        items[largest->smallest] = *charge;
    } else {
        return;
    }
    if (largest->count == MAX_LARGEST) {
        size_t smallest = 0;
        for (size_t i = 1; i < MAX_LARGEST; i++) {
            smallest = ranks_above(&items[smallest], &items[i]) ? i : smallest;
        }
        largest->smallest = smallest;
    }
}

static int compare_ranks(const void *left, const void *right) {
    return ranks_above(right, left) - ranks_above(left, right);
}

void largest_sort(struct largest *largest) {
    qsort(largest->items, largest->count, sizeof *largest->items, compare_ranks);
}
