/* The process's address space: a part of it that the kernel hands out to nobody, and how much more
 * of it may be mapped. */
#ifndef ALLOC_OS_ADDRESS_SPACE_H
#define ALLOC_OS_ADDRESS_SPACE_H

#include <stdbool.h>
#include <stddef.h>

/* A range that no earlier call returned, terabytes from where the kernel places mappings. It is not
 * mapped, so it costs nothing under any limit. Nor is it promised: other code that asks for these
 * very addresses gets them, so map it with os_map_at only.
 *
 * NULL if there is no such range, as under ThreadSanitizer. */
void *address_space_choose(size_t size, size_t alignment);

/* The bytes that can still be mapped under `ulimit -v`, `ulimit -d` and strict overcommit. SIZE_MAX
 * if there is none of these, which takes two cheap system calls to find out. */
size_t address_space_left(void);

/* Whether the process is well short of the kernel's limit on mappings. It counts them all. */
bool address_space_has_spare_mappings(void);

#endif
