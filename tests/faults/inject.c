#include "tests/faults/inject.h"

#include "tests/support/support.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

static _Thread_local struct {
    bool is_armed, lasting, has_struck, has_failed_a_move;
    size_t calls_left;
} fault;

static atomic_long outstanding;
static _Atomic(const void *) bound_mappings[64];

static struct {
    size_t page, huge_page;
    struct range watched;
    atomic_size_t discards, moves;
} machine;

void fault_plan(size_t position, bool lasting) {
    fault.is_armed = true;
    fault.lasting = lasting;
    fault.calls_left = position;
}

bool fault_has_struck(void) { return fault.has_struck; }
void fault_heal(void) { fault.is_armed &= !fault.has_struck; }
bool fault_has_failed_a_move(void) { return fault.has_failed_a_move; }
long fault_outstanding(void) { return outstanding; }

void pretend_page_sizes(size_t page, size_t huge_page, struct range watched) {
    machine.page = page;
    machine.huge_page = huge_page;
    machine.watched = watched;
}

size_t watched_discards(void) { return machine.discards; }
size_t watched_moves(void) { return machine.moves; }

static bool fails(void) {
    if (!fault.is_armed) {
        return false;
    }
    if (fault.calls_left > 0) {
        fault.calls_left--;
        return false;
    }
    fault.has_struck = true;
    fault.is_armed = fault.lasting;
    errno = ENOMEM;
    return true;
}

static void *counted(void *block) {
    outstanding += block != NULL;
    return block;
}

/* Returns whether the range is watched. */
static bool check_range(const void *start, size_t size, size_t unit) {
    bool is_watched = (uintptr_t)start - (uintptr_t)machine.watched.start < machine.watched.size;
    CHECK(!is_watched || (((uintptr_t)start | size) & (unit - 1)) == 0);
    return is_watched;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names */
#define WRAP(type, name, ...)                                                                      \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size) { return fails() ? NULL : counted(__real_malloc(size)); }

WRAP(void *, calloc, size_t count, size_t size) {
    return fails() ? NULL : counted(__real_calloc(count, size));
}

WRAP(void *, realloc, void *block, size_t size) {
    if (fails()) {
        return NULL;
    }
    return block ? __real_realloc(block, size) : counted(__real_malloc(size));
}

/* Only record_alloc calls this, and that can fail already. */
WRAP(void *, aligned_alloc, size_t alignment, size_t size) {
    return counted(__real_aligned_alloc(alignment, size));
}

/* The user's base allocator calls this. */
WRAP(int, posix_memalign, void **block, size_t alignment, size_t size) {
    int error = fails() ? ENOMEM : __real_posix_memalign(block, alignment, size);
    outstanding += error == 0;
    return error;
}

WRAP(void, free, void *block) {
    outstanding -= block != NULL;
    __real_free(block);
}

WRAP(void *, record_alloc, size_t size) {
    return fails() ? NULL : counted(__real_record_alloc(size));
}

WRAP(void, record_free, void *record) {
    outstanding -= record != NULL;
    __real_record_free(record);
}

WRAP(void *, os_map_records, size_t size) { return counted(__real_os_map_records(size)); }

WRAP(void, os_unmap_records, void *start, size_t size) {
    outstanding--;
    __real_os_unmap_records(start, size);
}

WRAP(void *, mmap, void *wanted, size_t size, int access, int flags, int file, off_t offset) {
    return fails() ? MAP_FAILED : __real_mmap(wanted, size, access, flags, file, offset);
}

static bool note_binding(const void *start) {
    for (size_t i = 0; i < COUNT(bound_mappings); i++) {
        const void *none = NULL;
        if (atomic_compare_exchange_strong(&bound_mappings[i], &none, start)) {
            return true;
        }
    }
    return false;
}

WRAP(int, munmap, void *start, size_t size) {
    for (size_t i = 0; i < COUNT(bound_mappings); i++) {
        if ((uintptr_t)bound_mappings[i] - (uintptr_t)start < size) {
            bound_mappings[i] = NULL;
            outstanding--;
        }
    }
    /* os.c's probes of one page do not get the pretended size. */
    if (size != (size_t)getpagesize()) {
        check_range(start, size, machine.page);
    }
    return __real_munmap(start, size);
}

WRAP(int, madvise, void *start, size_t size, int advice) {
    bool is_discard = advice == MADV_DONTNEED;
    bool is_on_huge_pages = advice == MADV_HUGEPAGE || advice == MADV_NOHUGEPAGE;
    size_t unit =
        is_on_huge_pages && machine.huge_page <= 32 * MIB ? machine.huge_page : machine.page;
    machine.discards += check_range(start, size, unit ? unit : machine.page) && is_discard;
    return fails() ? -1 : __real_madvise(start, size, advice);
}

WRAP(bool, os_move_pages, void *from, void *to, size_t size) {
    check_range(from, size, machine.page);
    machine.moves += check_range(to, size, machine.page);
    if (fails()) {
        /* The worst that kernels do: one half is moved, and the other half's target is gone. */
        size_t half = round_down(size / 2, (size_t)getpagesize());
        if (half > 0 && __real_os_move_pages(from, to, half)) {
            __real_munmap((char *)to + half, size - half);
        }
        errno = fault.lasting ? ENOMEM : EFAULT;
        fault.has_failed_a_move = true;
        return false;
    }
    return __real_os_move_pages(from, to, size);
}

WRAP(size_t, os_page_size, void) { return machine.page ? machine.page : __real_os_page_size(); }

/* A kernel with larger pages has each of them in memory as a whole or not at all. */
WRAP(int, mincore, void *start, size_t size, unsigned char *pages) {
    int result = __real_mincore(start, size, pages);
    if (result == 0 && check_range(start, size, machine.page)) {
        size_t parts = machine.page / __real_os_page_size();
        for (size_t first = 0; first < size / __real_os_page_size(); first += parts) {
            memset(pages + first, memchr(pages + first, 1, parts) != NULL, parts);
        }
    }
    return result;
}

WRAP(size_t, os_huge_page_size, void) {
    return machine.page ? machine.huge_page : __real_os_huge_page_size();
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes,
     void *(*body)(void *), void *argument) {
    return fails() ? EAGAIN : __real_pthread_create(thread, attributes, body, argument);
}

#ifdef TA_HWLOC
WRAP(int, hwloc_topology_load, void *hwloc) {
    return fails() ? -1 : __real_hwloc_topology_load(hwloc);
}

WRAP(void *, hwloc_bitmap_alloc, void) { return fails() ? NULL : __real_hwloc_bitmap_alloc(); }

WRAP(int, hwloc_set_area_membind, void *hwloc, const void *start, size_t size, const void *nodes,
     int policy, int flags) {
    outstanding += note_binding(start);
    return fails() ? -1 : __real_hwloc_set_area_membind(hwloc, start, size, nodes, policy, flags);
}
#endif
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */
