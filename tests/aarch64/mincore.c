/* Every emulated program loads this. With larger pages, qemu-user still answers mincore with a byte
 * for each 4 KiB page of the real machine, and so writes past the end of the caller's array. */
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { REAL_PAGE = 4096, LARGEST_PAGE = 65536 };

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
