#include "alloc/pool/density.h"

char *density_look(struct density *density, struct regions *regions) {
    char *sample = density->sample;
    if (!sample) {
        return NULL;
    }
    enum promotion state = pages_try_promotion(regions, sample);
    if (state == PROMOTION_WAITS) {
        density->misses++;
        return NULL;
    }
    density->sample = NULL;
    density->misses = 0;
    return state == PROMOTION_NOW ? sample : NULL;
}

void density_sample(struct density *density, struct regions *regions, struct range fresh,
                    size_t held) {
    struct range chunks = aligned_part(fresh, regions->chunk_size);
    bool is_due = density->sample ? density->misses % 2 == 0 : held >= density->next_held;
    if (is_due && chunks.size > 0 && pages_defer_promotion(regions, chunks.start)) {
        density->sample = chunks.start;
        /* A sample costs about a millisecond, so they get rarer as the heap grows. */
        density->next_held = held + max_size(held / 2, 4 * regions->chunk_size);
    }
}
