/* Whether fresh memory should get huge pages. One byte brings in a whole huge page, so a program
 * that writes only a little of each buffer would hold many times what it does without us.
 *
 * The kernel cannot say how much of a huge page is used. So now and then one fresh chunk is kept on
 * small pages as a sample. While samples stay mostly untouched, all fresh memory starts on small
 * pages, and the decay thread gives huge ones to the chunks that fill up. Under the heap's lock. */
#ifndef ALLOC_POOL_DENSITY_H
#define ALLOC_POOL_DENSITY_H

#include "alloc/pool/region.h"

/* Zero is a heap that has not grown yet. */
struct density {
    char *sample;     /* an unpromoted chunk, or NULL */
    unsigned misses;  /* looks in a row that found the sample mostly untouched */
    size_t next_held; /* the size of the heap from which the next sample is due */
};

/* Looks at the sample, before the heap grows. Returns it for os_collapse if it has proved dense. */
char *density_look(struct density *density, struct regions *regions);

/* A buffer is often allocated a little before it is written, so one miss says nothing. */
static inline bool density_is_low(const struct density *density) { return density->misses >= 2; }

/* Takes a sample, if one is due, from a range that has just been warmed and is untouched. */
void density_sample(struct density *density, struct regions *regions, struct range fresh,
                    size_t held);

#endif
