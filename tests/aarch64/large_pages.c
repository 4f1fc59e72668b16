/* Every emulated program loads this. It mends two calls that qemu-user gets wrong when it emulates
 * pages that are larger than the real machine's. */
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { REAL_PAGE = 4096, LARGEST_PAGE = 65536, FAR_APART = 1 << 28 };

/* The emulator gives a byte for each real page, and so writes past the end of the caller's array.
 */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
int mincore(void *start, size_t size, unsigned char *pages) {
    size_t page = (size_t)getpagesize();
    if (page == REAL_PAGE) {
        return (int)syscall(SYS_mincore, start, size, pages);
    }
    for (size_t offset = 0; offset < size; offset += page) {
        unsigned char parts[LARGEST_PAGE / REAL_PAGE] = {0};
        if (syscall(SYS_mincore, (char *)start + offset, page, parts) != 0) {
            return -1;
        }
        *pages++ = memchr(parts, 1, sizeof parts) != NULL;
    }
    return 0;
}

/* The emulator gives up if the real kernel keeps offering a gap that is not aligned to its pages.
 * So later tries suggest addresses far from the others. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
void *mmap(void *hint, size_t size, int protection, int flags, int file, off_t offset) {
    static _Atomic uintptr_t far_away = (uintptr_t)1 << 40;
    bool can_retry = !(flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) && size <= FAR_APART;
    long start = syscall(SYS_mmap, hint, size, protection, flags, file, offset);
    for (int tries = 0; can_retry && start == -1 && errno == ENOMEM && tries < 8; tries++) {
        uintptr_t address = atomic_fetch_add(&far_away, FAR_APART);
        start = syscall(SYS_mmap, address, size, protection, flags, file, offset);
    }
    return (void *)start;
}
