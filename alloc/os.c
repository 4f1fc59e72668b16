#include "alloc/os.h"

#include "alloc/compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>

/* The kernel may know these though the C library's headers do not. */
#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

void os_read_lines(const char *path, line_reader read_line, void *context) {
    /* Through syscall(), since an allocation must not be a cancellation point. */
    long file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return;
    }
    char text[4096];
    size_t held = 0;
    bool is_cut = false;
    bool wants_more = true;
    for (long got;
         wants_more && (got = syscall(SYS_read, file, text + held, sizeof text - held)) > 0;) {
        char *line = text;
        char *end = text + held + got;
        for (char *stop; wants_more && (stop = memchr(line, '\n', (size_t)(end - line)));
             line = stop + 1) {
            *stop = '\0';
            wants_more = is_cut || read_line(line, context);
            is_cut = false;
        }
        held = (size_t)(end - line);
        is_cut |= held == sizeof text;
        held %= sizeof text;
        memmove(text, line, held);
    }
    syscall(SYS_close, file);
}

static bool keep_number(char *line, void *number) {
    *(size_t *)number = strtoull(line, NULL, 10);
    return false;
}

/* The number that a file starts with, or 0. */
static size_t read_number(const char *path) {
    size_t number = 0;
    os_read_lines(path, keep_number, &number);
    return number;
}

size_t os_page_size(void) { return (size_t)getpagesize(); }

size_t os_huge_page_size(void) {
    return read_number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
}

size_t os_physical_memory(void) { return (size_t)get_phys_pages() * os_page_size(); }

static bool is_limited(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

bool os_address_space_is_free(void) {
    enum { STRICT_OVERCOMMIT = 2 };
    if (is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA) ||
        read_number("/proc/sys/vm/overcommit_memory") == STRICT_OVERCOMMIT) {
        return false;
    }
    /* Under mlockall a new mapping is resident at once. */
    size_t page = os_page_size();
    void *probe = os_map(page, page);
    if (!probe) {
        return false;
    }
    bool lazy = os_resident_bytes(probe, page) == 0;
    os_unmap(probe, page);
    return lazy;
}

void *os_map(size_t size, size_t alignment) {
    size_t padding = excess_over(alignment, os_page_size());
    char *mapped =
        mmap(NULL, size + padding, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) {
        return NULL;
    }
    size_t lead = padding ? round_up((uintptr_t)mapped, alignment) - (uintptr_t)mapped : 0;
    if (lead > 0) {
        os_unmap(mapped, lead);
    }
    if (lead < padding) {
        os_unmap(mapped + lead + size, padding - lead);
    }
    return mapped + lead;
}

bool os_unmap(void *start, size_t size) { return munmap(start, size) == 0; }

/* NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer's names */
__attribute__((weak)) void __lsan_register_root_region(const void *start, size_t size);
__attribute__((weak)) void __lsan_unregister_root_region(const void *start, size_t size);
/* NOLINTEND(bugprone-reserved-identifier) */

void *os_map_records(size_t size) {
    void *start = os_map(size, 1);
    if (start) {
        os_advise_huge_pages(start, size, false);
        if (__lsan_register_root_region) {
            __lsan_register_root_region(start, size);
        }
    }
    return start;
}

void os_unmap_records(void *start, size_t size) {
    if (__lsan_unregister_root_region) {
        __lsan_unregister_root_region(start, size);
    }
    os_unmap(start, size);
}

bool os_discard(void *start, size_t size) { return madvise(start, size, MADV_DONTNEED) == 0; }

void os_advise_huge_pages(void *start, size_t size, bool huge) {
    (void)madvise(start, size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void os_collapse(void *start, size_t size) { (void)madvise(start, size, MADV_COLLAPSE); }

size_t os_resident_bytes(void *start, size_t size) {
    unsigned char pages[32 * MIB / (4 * KIB)];
    size_t page = os_page_size();
    size_t resident = 0;
    if (size / page <= sizeof pages && mincore(start, size, pages) == 0) {
        for (size_t i = 0; i < size / page; i++) {
            resident += pages[i] & 1U;
        }
    }
    return resident * page;
}

bool os_move_pages(void *from, void *to, size_t size) {
    /* Without DONTUNMAP (Linux 5.7) another thread's mmap could land in the gap left behind. */
    return syscall(SYS_mremap, from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
                   to) == (long)(uintptr_t)to;
}

bool os_can_move_pages(void) {
    size_t page = os_page_size();
    char *probe = os_map(2 * page, page);
    if (!probe) {
        return false;
    }
    bool moved = os_move_pages(probe, probe + page, page);
    os_unmap(probe, moved ? 2 * page : page);
    return moved;
}

bool os_enable_fencing_all_threads(void) {
    return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

bool os_fence_all_threads(void) {
    return syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
}

/* A lock may be taken between a failed call and the reading of its errno. */
static void futex(atomic_uint *word, int operation, unsigned value) {
    int saved = errno;
    syscall(SYS_futex, word, operation, value, NULL, NULL, 0);
    errno = saved;
}

void os_wait_while(atomic_uint *word, unsigned value) { futex(word, FUTEX_WAIT_PRIVATE, value); }

void os_wake_one(atomic_uint *word) { futex(word, FUTEX_WAKE_PRIVATE, 1); }

double os_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void os_sleep(double seconds) {
    struct timespec duration = {.tv_sec = (time_t)seconds};
    duration.tv_nsec = (long)((seconds - (double)duration.tv_sec) * 1e9);
    syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &duration, NULL);
}

bool os_start_thread(void *(*body)(void *), const char *name) {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, body, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (started) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return started;
}
