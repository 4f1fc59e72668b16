/* What we tell a memory checker that the process runs under. The library need not be built for one:
 * AddressSanitizer is reached through weak symbols, and Memcheck through instructions that
 * otherwise do nothing. With CHECKER_NONE, every call here does nothing. */
#ifndef ALLOC_OS_CHECKER_H
#define ALLOC_OS_CHECKER_H

#include <stddef.h>

enum checker { CHECKER_NONE, CHECKER_ASAN, CHECKER_MEMCHECK };

/* Never CHECKER_MEMCHECK in a library built without Valgrind's headers. */
enum checker checker_present(void);

/* Has the checker report any access to the range. */
void checker_forbid(enum checker checker, void *start, size_t size);
/* Allows access again. The contents count as uninitialised. */
void checker_allow(enum checker checker, void *start, size_t size);
/* Marks an allowed range as initialised, for memory that calloc has cleared. */
void checker_define(enum checker checker, void *start, size_t size);

/* These let Memcheck say where a buffer was allocated and freed, and report a bad free. */
void checker_note_allocation(enum checker checker, void *ptr, size_t size);
void checker_note_free(enum checker checker, const void *ptr);

#endif
