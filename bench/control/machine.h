/* The machine that the figures come from. */
#ifndef BENCH_CONTROL_MACHINE_H
#define BENCH_CONTROL_MACHINE_H

#include <stddef.h>

enum { CACHE_LEVELS = 3, TENSALLOC_VARIABLES = 4 };

/* What is unknown is 0 or empty. */
typedef struct {
    char cpu[128];
    size_t cpus; /* that this process may run on */
    size_t cores, numa_nodes;
    size_t cache_bytes[CACHE_LEVELS]; /* of one data cache at each level */
    size_t memory_bytes, page_bytes;
    char huge_pages[16]; /* the mode of transparent huge pages */
    char kernel[200];
} machine;

machine machine_describe(void);

/* The variables that tune tensalloc. Workers inherit them, so reports show them. */
extern const char *const tensalloc_variables[TENSALLOC_VARIABLES];

/* What a worker can hope to have: the least of free memory, its control group's limit and its
 * limit on address space. */
size_t available_memory(void);

#endif
