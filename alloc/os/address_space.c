#include "alloc/os/address_space.h"

#include "alloc/compiler.h"
#include "alloc/os/os.h"

#include <sys/resource.h>

/* ---- Choosing addresses ----
 * The kernel places mappings next to the shared libraries, and goes on from there. Halfway between
 * those and address 0 is out of its reach whichever way it goes, and clear of the program break. */

static atomic_uintptr_t area_start;
static atomic_size_t chosen_bytes;

/* Racing threads agree on the first one's answer. 0 on failure. */
static uintptr_t find_area(void) {
    uintptr_t start = atomic_load(&area_start);
    void *usual = start ? NULL : os_map(os_page_size(), 1);
    if (!usual) {
        return start;
    }
    os_unmap(usual, os_page_size());
    /* Another copy of this library in the process has this variable at another address. */
    uintptr_t half = (uintptr_t)usual / 2;
    uintptr_t found = half + hash_address((uintptr_t)&area_start) % (half / 8);
    return atomic_compare_exchange_strong(&area_start, &start, found) ? found : start;
}

void *address_space_choose(size_t size, size_t alignment) {
    uintptr_t area = find_area();
    size_t chosen = atomic_load(&chosen_bytes);
    uintptr_t start = 0;
    do {
        start = round_up(area + chosen, alignment);
        if (size > excess_over(area + area / 8, start)) {
            return NULL;
        }
    } while (!atomic_compare_exchange_weak(&chosen_bytes, &chosen, start + size - area));
    void *range = (void *)start; /* NOLINT(performance-no-int-to-ptr) */
    return os_would_map_at(range) ? range : NULL;
}

/* ---- Limits ---- */

/* The difference between two fields of a file in /proc, or between one and a known limit. */
struct allowance {
    const char *limit_key;
    const char *used_key;
    size_t limit;
    size_t used;
};

static bool read_allowance(char *line, void *context) {
    struct allowance *allowance = context;
    if (allowance->limit_key) {
        os_read_kibibytes(line, allowance->limit_key, &allowance->limit);
    }
    os_read_kibibytes(line, allowance->used_key, &allowance->used);
    return true;
}

static size_t left_of(const char *path, struct allowance allowance) {
    os_read_lines(path, read_allowance, &allowance);
    return excess_over(allowance.limit, allowance.used);
}

static size_t left_under(int resource, const char *used_key) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) {
        return SIZE_MAX;
    }
    return left_of("/proc/self/status",
                   (struct allowance){.used_key = used_key, .limit = limit.rlim_cur});
}

static bool overcommit_is_strict(void) {
    enum { UNREAD = -1, STRICT = 2 };
    static atomic_int mode = UNREAD;
    if (mode == UNREAD) {
        mode = (int)os_read_number("/proc/sys/vm/overcommit_memory");
    }
    return mode == STRICT;
}

size_t address_space_left(void) {
    size_t left = min_size(left_under(RLIMIT_AS, "VmSize:"), left_under(RLIMIT_DATA, "VmData:"));
    if (overcommit_is_strict()) {
        struct allowance commit = {.limit_key = "CommitLimit:", .used_key = "Committed_AS:"};
        left = min_size(left, left_of("/proc/meminfo", commit));
    }
    return left;
}

static bool count_line(char *line, void *count) { /* NOLINT(readability-non-const-parameter) */
    (void)line;
    ++*(size_t *)count;
    return true;
}

bool address_space_has_spare_mappings(void) {
    size_t count = 0;
    os_read_lines("/proc/self/maps", count_line, &count);
    return count < os_read_number("/proc/sys/vm/max_map_count") / 8 * 7;
}
