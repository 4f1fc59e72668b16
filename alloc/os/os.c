#include "alloc/os/os.h"

#include "alloc/compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

/* The kernel may know these though the C library's headers do not. */
#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif
#ifndef MAP_FIXED_NOREPLACE
#define MAP_FIXED_NOREPLACE 0x100000
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* These go through syscall(), since an allocation must not be a cancellation point. */
int os_open_for_reading(const char *path) {
    return (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

void os_read_lines_of(int file, line_reader read_line, void *context) {
    char text[4096];
    size_t held = 0;
    bool is_cut = false;
    bool wants_more = true;
    for (long got, at = 0;
         wants_more && (got = syscall(SYS_pread64, file, text + held, sizeof text - held, at)) > 0;
         at += got) {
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
}

void os_read_lines(const char *path, line_reader read_line, void *context) {
    int file = os_open_for_reading(path);
    if (file >= 0) {
        os_read_lines_of(file, read_line, context);
        syscall(SYS_close, file);
    }
}

static bool keep_number(char *line, void *number) {
    *(size_t *)number = strtoull(line, NULL, 10);
    return false;
}

size_t os_read_number(const char *path) {
    size_t number = 0;
    os_read_lines(path, keep_number, &number);
    return number;
}

void os_read_kibibytes(const char *line, const char *key, size_t *bytes) {
    if (strncmp(line, key, strlen(key)) == 0) {
        *bytes = strtoull(line + strlen(key), NULL, 10) * KIB;
    }
}

size_t os_page_size(void) { return (size_t)getpagesize(); }

#define HUGE_PAGE_SETTINGS "/sys/kernel/mm/transparent_hugepage/"

size_t os_huge_page_size(void) { return os_read_number(HUGE_PAGE_SETTINGS "hpage_pmd_size"); }

static bool read_huge_page_choice(char *line, void *is_never) {
    if (!strstr(line, "[inherit]")) {
        *(bool *)is_never = strstr(line, "[never]") != NULL;
    }
    return false;
}

bool os_forbids_huge_pages(void) {
    bool is_never = false;
    os_read_lines(HUGE_PAGE_SETTINGS "enabled", read_huge_page_choice, &is_never);
    /* From Linux 6.8, each size can have a choice of its own. */
    char path[128];
    (void)snprintf(path, sizeof path, HUGE_PAGE_SETTINGS "hugepages-%zukB/enabled",
                   os_huge_page_size() / KIB);
    os_read_lines(path, read_huge_page_choice, &is_never);
    return is_never;
}

size_t os_physical_memory(void) { return (size_t)get_phys_pages() * os_page_size(); }

size_t os_cpu_count(void) { return (size_t)get_nprocs(); }

size_t os_peak_resident_bytes(void) {
    /* The figure is the process's either way, and this does not sum the times of all threads. */
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? (size_t)usage.ru_maxrss * KIB : 0;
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

static int map_exactly(void *start, size_t size, int access, int flags) {
    void *mapped = mmap(start, size, access, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    if (mapped == MAP_FAILED) {
        return errno;
    }
    /* Before Linux 4.17 the address is only ever a hint. */
    if (mapped != start) {
        os_unmap(mapped, size);
        return EEXIST;
    }
    return 0;
}

int os_map_at(void *start, size_t size) {
    return map_exactly(start, size, PROT_READ | PROT_WRITE, MAP_FIXED_NOREPLACE);
}

bool os_would_map_at(void *start) {
    /* As a hint, which a sanitizer can drop if the address is one that it keeps for itself. */
    return map_exactly(start, os_page_size(), PROT_NONE, 0) == 0 && os_unmap(start, os_page_size());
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

void os_visit_residency(char *start, size_t size, residency_visitor visit, void *context) {
    unsigned char pages[4096];
    size_t page = (size_t)getpagesize();
    for (size_t part; size > 0; start += part, size -= part) {
        part = min_size(size, sizeof pages * page);
        size_t count = part / page;
        if (mincore(start, part, pages) != 0) {
            memset(pages, 1, count);
        }
        for (size_t first = 0, end = 0; first < count; first = end) {
            while (end < count && ((pages[end] ^ pages[first]) & 1U) == 0) {
                end++;
            }
            visit(start + first * page, (end - first) * page, pages[first] & 1U, context);
        }
    }
}

/* NOLINTNEXTLINE(readability-non-const-parameter): a visitor's type */
static void add_if_resident(char *start, size_t size, bool resident, void *total) {
    (void)start;
    *(size_t *)total += resident ? size : 0;
}

size_t os_resident_bytes(char *start, size_t size) {
    size_t total = 0;
    os_visit_residency(start, size, add_if_resident, &total);
    return total;
}

bool os_is_mapped(void *start, size_t size) {
    return syscall(SYS_msync, start, size, MS_ASYNC) == 0 || errno != ENOMEM;
}

bool os_has_locked_pages(void *start, size_t size) {
    /* On anonymous memory this does nothing but refuse a locked range. */
    return syscall(SYS_msync, start, size, MS_INVALIDATE) != 0 && errno == EBUSY;
}

/* Since Linux 5.12 fork copies the pages that a device has pinned. Before, MADV_DONTFORK was all
 * that kept a registration valid, and a cache of those may outlive the buffer. */
static bool fork_copies_pinned_pages(void) {
    static atomic_long version;
    struct utsname system;
    if (version == 0 && uname(&system) == 0) {
        char *end = NULL;
        long major = strtol(system.release, &end, 10);
        version = major * 1000 + strtol(end + (*end == '.'), NULL, 10);
    }
    return version >= 5012;
}

bool os_reset_attributes(void *start, size_t size) {
    if (os_has_locked_pages(start, size) || mprotect(start, size, PROT_READ | PROT_WRITE) != 0) {
        return false;
    }
    if (fork_copies_pinned_pages()) {
        (void)madvise(start, size, MADV_DOFORK);
    }
    (void)madvise(start, size, MADV_KEEPONFORK);
    (void)madvise(start, size, MADV_DODUMP);
    return true;
}

/* UCX and the MPI libraries keep pages registered with the network card until they see libc's
 * munmap or madvise, and would go on sending the pages that have left. Their hook on libc's mremap
 * is of no use, since it drops the target address. */
static bool remap(void *from, void *to, size_t size, int flags) {
    flags |= MREMAP_MAYMOVE | MREMAP_FIXED;
    if (syscall(SYS_mremap, from, size, size, flags, to) != (long)(uintptr_t)to) {
        return false;
    }
    os_discard(from, size);
    return true;
}

bool os_move_pages(void *from, void *to, size_t size) {
    return remap(from, to, size, MREMAP_DONTUNMAP);
}

bool os_move_mapping(void *from, void *to, size_t size) { return remap(from, to, size, 0); }

bool os_can_move_pages(void) {
    size_t page = os_page_size();
    char *probe = os_map(2 * page, page);
    if (!probe) {
        return false;
    }
    bool moved = os_move_pages(probe, probe + page, page);
    /* qemu-user makes the move but then takes the source for unmapped, and will not write to it. */
    bool is_still_mapped = moved && syscall(SYS_clock_gettime, CLOCK_MONOTONIC, probe) == 0;
    os_unmap(probe, moved ? 2 * page : page);
    return is_still_mapped;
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

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double os_now(void) { return read_clock(CLOCK_MONOTONIC); }

double os_coarse_now(void) { return read_clock(CLOCK_MONOTONIC_COARSE); }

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

bool os_is_last_thread(void) {
    /* The folder has a link for each thread, and a main thread that has ended stays among them.
     * That one has no executable. Neither call takes a descriptor, which the program might want. */
    enum { LINKS_OF_AN_EMPTY_FOLDER = 2 };
    struct stat threads;
    return stat("/proc/self/task", &threads) == 0 &&
           threads.st_nlink == LINKS_OF_AN_EMPTY_FOLDER + 2 &&
           readlink("/proc/self/exe", &(char){0}, 1) < 0 && errno == ENOENT;
}

/* glibc has gettid only from 2.30 on. */
int os_kernel_thread_id(void) { return (int)syscall(SYS_gettid); }
