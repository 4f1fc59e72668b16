/* Sends buffers through UCX's registration cache, as an MPI library does, while the pool moves
 * pages. A pipe stands for the network card: vmsplice makes it hold the physical page, as a
 * registration does. Prints the numbers of sends, of registrations, and of sends that carried old
 * data. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <tensalloc/tensalloc.h>
#include <ucm/api/ucm.h>
#include <ucs/memory/rcache.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define REQUIRE(condition) ((condition) ? (void)0 : (perror(#condition), _exit(1)))

struct registration {
    ucs_rcache_region_t region;
    int card[2];
};

static size_t page;
static size_t sends, registrations, stale_sends;

static ucs_status_t pin(void *context, ucs_rcache_t *cache, void *argument,
                        ucs_rcache_region_t *region, uint16_t flags) {
    (void)context, (void)cache, (void)flags;
    int *card = ((struct registration *)region)->card;
    REQUIRE(pipe(card) == 0 && vmsplice(card[1], &(struct iovec){argument, 8}, 1, 0) == 8);
    registrations++;
    return UCS_OK;
}

static void unpin(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region) {
    (void)context, (void)cache;
    close(((struct registration *)region)->card[0]);
    close(((struct registration *)region)->card[1]);
}

static void describe(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region, char *text,
                     size_t size) {
    (void)context, (void)cache, (void)region, (void)size;
    text[0] = '\0';
}

static void send_word(ucs_rcache_t *cache, const int wire[2], size_t *word) {
    *word = ++sends;
    ucs_rcache_region_t *region = NULL;
    REQUIRE(ucs_rcache_get(cache, word, page, PROT_READ | PROT_WRITE, word, &region) == UCS_OK);
    size_t received = 0;
    REQUIRE(tee(((struct registration *)region)->card[0], wire[1], 8, 0) == 8);
    REQUIRE(read(wire[0], &received, 8) == 8);
    stale_sends += received != *word;
    ucs_rcache_region_put(cache, region);
}

int main(void) {
    page = (size_t)getpagesize();
    ucs_rcache_ops_t ops = {.mem_reg = pin, .mem_dereg = unpin, .dump_region = describe};
    ucs_rcache_params_t parameters = {.region_struct_size = sizeof(struct registration),
                                      .alignment = page,
                                      .max_alignment = page,
                                      .ucm_events = UCM_EVENT_VM_UNMAPPED,
                                      .ops = &ops,
                                      .max_regions = 400,
                                      .max_size = SIZE_MAX,
                                      .max_unreleased = SIZE_MAX};
    ucs_rcache_t *cache = NULL;
    int wire[2];
    REQUIRE(ucs_rcache_create(&parameters, "test", NULL, &cache) == UCS_OK && pipe(wire) == 0);

    char *buffers[8] = {0};
    unsigned seed = 1;
    for (size_t i = 0; i < 400; i++) {
        char **buffer = &buffers[rand_r(&seed) % 8];
        size_t size = (size_t)(3 + rand_r(&seed) % 30) * MIB;
        if (i % 4 != 0) {
            ta_free(ta_host(), *buffer);
            *buffer = NULL;
        }
        REQUIRE(*buffer = ta_realloc(ta_host(), *buffer, size, 0));
        for (size_t at = -(uintptr_t)*buffer % (2 * MIB); at + page <= size; at += 2 * MIB) {
            send_word(cache, wire, (size_t *)(*buffer + at));
        }
    }
    ucs_rcache_destroy(cache);
    printf("%zu %zu %zu\n", sends, registrations, stale_sends);
    return 0;
}
