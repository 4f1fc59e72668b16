/* Preloaded, this stands for a system that forbids making read-only pages writable again. */
#include <errno.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Thread_local bool refuses_next;

void refuse_next_mprotect(void) { refuses_next = true; }

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
int mprotect(void *pages, size_t size, int protection) {
    if (refuses_next) {
        refuses_next = false;
        errno = EACCES;
        return -1;
    }
    return (int)syscall(SYS_mprotect, pages, size, protection);
}
