#include "alloc/pool/zeroing.h"

#include <string.h>

/* From here on, asking the kernel which pages are in memory costs little beside the clearing. */
#define ASKING_SIZE (128 * KIB)
/* From here on, dropping the pages is cheaper than clearing them, and much may never be used. */
#define DROPPING_SIZE (16 * MIB)

/* A page that is not in memory may be swapped out, so it has to be dropped all the same. */
static void clear_pages(char *start, size_t size, bool resident, void *unused) {
    (void)unused;
    if (resident || !os_discard(start, size)) {
        memset(start, 0, size);
    }
}

static void clear_what_is_resident(char *start, char *end) {
    struct range pages = aligned_part((struct range){start, (size_t)(end - start)}, os_page_size());
    memset(start, 0, (size_t)(pages.start - start));
    memset(range_end(pages), 0, (size_t)(end - range_end(pages)));
    os_visit_residency(pages.start, pages.size, clear_pages, NULL);
}

void pool_clear(struct pool *pool, char *start, size_t size) {
    const struct regions *regions = &pool->heap.regions;
    struct range middle = aligned_part((struct range){start, size}, regions->chunk_size);
    if (size < ASKING_SIZE || !regions->can_discard) {
        memset(start, 0, size);
    } else if (size >= DROPPING_SIZE && os_discard(middle.start, middle.size)) {
        clear_what_is_resident(start, middle.start);
        clear_what_is_resident(range_end(middle), start + size);
    } else {
        clear_what_is_resident(start, start + size);
    }
}
