/* The allocators for host memory. */
#ifndef TENSALLOC_HOST_H
#define TENSALLOC_HOST_H

#include <tensalloc/allocator.h>

/* The tuned default: a pool over ta_jemalloc(). Never NULL and never destroyed.
 *
 * The first call reads TENSALLOC_DECAY_SECONDS, TENSALLOC_MAX_IDLE, TENSALLOC_HUGE_PAGES and
 * TENSALLOC_PAGE_MOVES. While one of them is bad, the result is an allocator that fails every
 * request, naming the variable. */
TA_API ta_allocator *ta_host(void);

/* The library's private jemalloc, for any size. Never NULL and never destroyed. It is not the
 * process's malloc and does not read MALLOC_CONF. */
TA_API ta_allocator *ta_jemalloc(void);

typedef enum ta_huge_pages {
    TA_HUGE_PAGES_ON = 0, /* wherever the kernel allows transparent huge pages */
    TA_HUGE_PAGES_OFF = 1,
    /* Fresh memory for buffers of 32 MiB and up starts on small pages, and gets huge ones where
     * it turns out to be densely used. For large buffers that are mostly never touched. */
    TA_HUGE_PAGES_DENSE = 2,
} ta_huge_pages;

typedef struct ta_pool_options {
    size_t struct_size;
    /* Memory not needed for this long goes back to the system: 0.01 to 86,400, or INFINITY for
     * never. Memory that a loop comes back for, within 64 times this, is kept between rounds.
     * A background thread does the work, and runs only while there is some. Whatever the
     * options, idle memory also goes back as the process's cgroup nears its limit. */
    double decay_seconds;
    /* Idle memory past this goes back during the free, as far as it is in holes of 64 KiB and
     * up. Thread caches come on top. SIZE_MAX for no cap. */
    size_t max_idle_bytes;
    ta_huge_pages huge_pages;
} ta_pool_options;

/* The defaults: ta_pool_options options = TA_POOL_OPTIONS_INIT; */
#define TA_POOL_OPTIONS_INIT {sizeof(ta_pool_options), 5.0, ~(size_t)0, TA_HUGE_PAGES_ON}

/* A best-fit pool that carves buffers from large regions of `upstream`, which must be host memory
 * without streams. NULL options are the defaults. Without TA_CAN_DISCARD_PAGES upstream, the pool
 * leaves the pages alone, gives back only whole regions, and has no idle cap. The background thread
 * may call `upstream`, so release the pool before tearing down what that depends on.
 *
 * With TENSALLOC_PAGE_MOVES=off in the environment, the pool never moves pages. */
TA_API ta_allocator *ta_pool_new(ta_allocator *upstream, const ta_pool_options *options);

/* Read and change the options of ta_host() or another pool, at any time. Given a wrapper,
 * they act on the outermost pool beneath it. Set `struct_size` before either. A bad value is
 * refused by name and nothing changes. */
TA_API ta_error ta_pool_get_options(ta_allocator *pool, ta_pool_options *options);
TA_API ta_error ta_pool_set_options(ta_allocator *pool, const ta_pool_options *options);

#endif
