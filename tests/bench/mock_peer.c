/* A peer whose behaviour is known: each aligned buffer is a mapping of its own, on small pages.
 * The variable MOCK_PEER gives it a vice. Some strike only at FATAL_SIZE, so that the library
 * passes its probe and fails in a measurement. */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FATAL_SIZE = 8192, MAX_LIVE = 64 };

int MallocExtension_GetOwnership(const void *ptr);
void glibc_free(void *ptr) __asm__("__libc_free");

static struct {
    char *address;
    size_t length;
} live[MAX_LIVE];

static bool has_vice(const char *vice) {
    const char *chosen = getenv("MOCK_PEER");
    return chosen && strcmp(chosen, vice) == 0;
}

__attribute__((constructor)) static void end_any_worker(void) {
    if (has_vice("ambush") && getenv("TENSALLOC_BENCH_JOB")) {
        abort();
    }
}

static size_t find(const void *address) {
    size_t i = 0;
    while (i < MAX_LIVE && live[i].address != address) {
        i++;
    }
    return i;
}

int posix_memalign(void **ptr, size_t alignment, size_t size) {
    if (size == FATAL_SIZE && has_vice("crash")) {
        fputs("mock peer gives up\n", stderr);
        abort();
    }
    if (size == FATAL_SIZE && has_vice("exit")) {
        _exit(0);
    }
    size_t slot = find(NULL);
    bool polluted = getenv("MALLOC_CONF") || getenv("MIMALLOC_VERBOSE") || getenv("GLIBC_TUNABLES");
    if (slot == MAX_LIVE || alignment != 64 || polluted ||
        (size == FATAL_SIZE && has_vice("refuse"))) {
        return ENOMEM;
    }
    size_t length = has_vice("double") || has_vice("reserve") ? 2 * size : size;
    char *address = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) {
        return ENOMEM;
    }
    madvise(address, length, MADV_NOHUGEPAGE);
    if (has_vice("double")) {
        memset(address + size, 1, size);
    }
    if (has_vice("reserve")) { /* which also keeps the kernel from merging the mappings */
        size_t page = (size_t)getpagesize();
        mprotect(address + (length - 1) / page * page, page, PROT_NONE);
    }
    live[slot].address = address;
    live[slot].length = length;
    *ptr = address + (has_vice("misalign") ? 8 : 0);
    return 0;
}

void free(void *ptr) {
    size_t slot = ptr ? find(ptr) : MAX_LIVE;
    if (slot == MAX_LIVE) {
        glibc_free(ptr);
        return;
    }
    munmap(ptr, live[slot].length);
    live[slot].address = NULL;
}

/* tcmalloc's query: 1 is owned and 2 is not. */
int MallocExtension_GetOwnership(const void *ptr) {
    return find(ptr) < MAX_LIVE && !has_vice("disown") ? 1 : 2;
}
