/* Everything that the allocators ask of Linux. Ranges are page-aligned. */
#ifndef ALLOC_OS_OS_H
#define ALLOC_OS_OS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Gives `read_line` each line of a file, without its end, for as long as that returns true. Lines
 * of 4 KiB and more are left out. It allocates nothing, and takes an unreadable file for empty. */
typedef bool (*line_reader)(char *line, void *context);
void os_read_lines(const char *path, line_reader read_line, void *context);
/* The same for an open file, from its start. */
void os_read_lines_of(int file, line_reader read_line, void *context);
/* Returns a descriptor, or -1. */
int os_open_for_reading(const char *path);
/* The number that a file starts with, or 0. */
size_t os_read_number(const char *path);
/* Sets `*bytes` if `line` is "`key` 123 kB", as in /proc/self/status. */
void os_read_kibibytes(const char *line, const char *key, size_t *bytes);

size_t os_page_size(void);
/* The size of a transparent huge page, or 0 if the kernel has none. */
size_t os_huge_page_size(void);
/* Whether the administrator has turned them off. */
bool os_forbids_huge_pages(void);
size_t os_physical_memory(void);
size_t os_cpu_count(void);
/* The most that the process has had in memory. */
size_t os_peak_resident_bytes(void);

/* Private, zeroed and counted against the kernel's commit limit. NULL on failure. */
void *os_map(size_t size, size_t alignment);
/* The same at a given address. Returns an errno: EEXIST if any of the range is mapped already. */
int os_map_at(void *start, size_t size);
/* Whether the kernel gives a page at this address to whoever asks for it. */
bool os_would_map_at(void *start);
bool os_unmap(void *start, size_t size);

/* For large tables of ours that are mostly never touched: on small pages, and searched for
 * pointers by LeakSanitizer if the program has it. */
void *os_map_records(size_t size);
void os_unmap_records(void *start, size_t size);

/* Gives the pages back. The range stays mapped and reads as zeros. */
bool os_discard(void *start, size_t size);
void os_advise_huge_pages(void *start, size_t size, bool huge);
/* Turns small pages into huge ones now, where the kernel can. Contents are unchanged. */
void os_collapse(void *start, size_t size);

/* Visits the runs of pages that are in memory and those that are not, which may be swapped out.
 * Pages that the kernel will not tell of count as in memory. */
typedef void (*residency_visitor)(char *start, size_t size, bool resident, void *context);
void os_visit_residency(char *start, size_t size, residency_visitor visit, void *context);
size_t os_resident_bytes(char *start, size_t size);

bool os_is_mapped(void *start, size_t size);
/* Whether mlock or mlockall covers any of the range. */
bool os_has_locked_pages(void *start, size_t size);
/* Undoes what a buffer's user may have set with mprotect, MADV_DONTFORK, MADV_WIPEONFORK and
 * MADV_DONTDUMP. False if the pages need a new mapping instead, as locked ones do. */
bool os_reset_attributes(void *start, size_t size);

/* Moves the pages of `from` under `to`, which is mapped. `from` stays mapped and reads as zeros.
 * Before Linux 6.17 it must lie in one kernel mapping, or errno is EFAULT. It must have no locked
 * page, because the kernel would unlock the whole mapping. A failure may have moved a part, and
 * may leave `to` unmapped. */
bool os_move_pages(void *from, void *to, size_t size);
bool os_can_move_pages(void);
/* Moves the mapping itself to addresses that are unmapped, so it needs no address space. */
bool os_move_mapping(void *from, void *to, size_t size);

/* Makes every running thread of the process execute a memory fence. Enable it first. */
bool os_enable_fencing_all_threads(void);
bool os_fence_all_threads(void);

/* Sleeps until woken, unless `word` differs from `value`. It may also return for no reason. */
void os_wait_while(atomic_uint *word, unsigned value);
/* Safe even if the word's memory has been freed meanwhile. */
void os_wake_one(atomic_uint *word);

/* Seconds on a monotonic clock. */
double os_now(void);
/* The same to within some milliseconds, at a fraction of the cost. */
double os_coarse_now(void);
/* Not a cancellation point, so it may be used with locks held. */
void os_sleep(double seconds);
/* Starts a detached thread that takes no signals. */
bool os_start_thread(void *(*body)(void *), const char *name);
/* For such a thread: whether all others have ended, the main one by pthread_exit. */
bool os_is_last_thread(void);
/* The number by which the kernel and `top` know this thread. */
int os_kernel_thread_id(void);

/* Nonzero and unique among live threads. Reading it is one instruction, whereas thread-local
 * storage in a library that dlopen can load costs a call. */
static inline uintptr_t os_thread_id(void) {
#if defined(__x86_64__)
    uintptr_t id;
    __asm__("mov %%fs:0, %0" : "=r"(id));
    return id;
#elif defined(__aarch64__)
    return (uintptr_t)__builtin_thread_pointer();
#else
    return (uintptr_t)pthread_self();
#endif
}

#endif
