/* The private jemalloc. It has an arena for ta_jemalloc(), one for the library's records and one
 * for the pools' address ranges, all on extents that we get for it.
 *
 * Mapping them ourselves does two things that jemalloc would not. It keeps the set of pages that
 * makes `owns` safe on any address, and it leaves out MAP_NORESERVE, so that the kernel refuses a
 * request larger than memory instead of killing the process later. */
#include "alloc/host/jemalloc_base.h"

#include "alloc/allocator.h"
#include "alloc/compiler.h"
#include "alloc/error.h"
#include "alloc/host/page_set.h"
#include "alloc/os/address_space.h"
#include "alloc/os/lock.h"
#include "alloc/os/os.h"

#include <errno.h>
#include <jemalloc/jemalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensalloc/host.h>

/* Smaller extents stay mapped, though purged: unmapping each would split the kernel's mappings
 * until vm.max_map_count ran out. */
#define SMALLEST_UNMAPPED_EXTENT MIB

static struct page_set mapped_pages;
static atomic_size_t mapped_bytes;
static atomic_size_t live_bytes;

/* ---- Extent hooks. Those that return bool return true to refuse. ---- */

static void *map_extent(extent_hooks_t *hooks, void *wanted, size_t size, size_t alignment,
                        bool *zeroed, bool *committed, unsigned arena) {
    (void)hooks, (void)arena;
    void *start = wanted ? NULL : os_map(size, alignment);
    if (!start) {
        return NULL;
    }
    if (!page_set_add(&mapped_pages, start, size)) {
        os_unmap(start, size);
        return NULL;
    }
    atomic_fetch_add(&mapped_bytes, size);
    *zeroed = *committed = true;
    return start;
}

static bool unmap_extent(extent_hooks_t *hooks, void *start, size_t size, bool committed,
                         unsigned arena) {
    (void)hooks, (void)committed, (void)arena;
    if (size < SMALLEST_UNMAPPED_EXTENT) {
        return true;
    }
    /* Forget the pages first: once unmapped, another thread may be given them. */
    page_set_remove(&mapped_pages, start, size);
    if (!os_unmap(start, size)) {
        page_set_add(&mapped_pages, start, size);
        return true;
    }
    atomic_fetch_sub(&mapped_bytes, size);
    return false;
}

static void *map_record_extent(extent_hooks_t *hooks, void *wanted, size_t size, size_t alignment,
                               bool *zeroed, bool *committed, unsigned arena) {
    (void)hooks, (void)arena;
    *zeroed = *committed = true;
    return wanted ? NULL : os_map(size, alignment);
}

/* jemalloc never touches a large buffer, so it need not know that this one is not mapped. */
static void *choose_extent(extent_hooks_t *hooks, void *wanted, size_t size, size_t alignment,
                           bool *zeroed, bool *committed, unsigned arena) {
    (void)hooks, (void)arena;
    *zeroed = *committed = true;
    return wanted ? NULL : address_space_choose(size, alignment);
}

static bool purge_extent(extent_hooks_t *hooks, void *start, size_t size, size_t offset,
                         size_t length, unsigned arena) {
    (void)hooks, (void)size, (void)arena;
    return !os_discard((char *)start + offset, length);
}

static bool allow_split(extent_hooks_t *hooks, void *start, size_t size, size_t first_size,
                        size_t second_size, bool committed, unsigned arena) {
    (void)hooks, (void)start, (void)size, (void)first_size, (void)second_size, (void)committed;
    (void)arena;
    return false;
}

static bool allow_merge(extent_hooks_t *hooks, void *first, size_t first_size, void *second,
                        size_t second_size, bool committed, unsigned arena) {
    (void)hooks, (void)first, (void)first_size, (void)second, (void)second_size, (void)committed;
    (void)arena;
    return false;
}

struct arena {
    extent_hooks_t hooks;
    atomic_uint index; /* 0, which is jemalloc's own arena, until ours is made */
};

static struct arena buffers = {.hooks = {.alloc = map_extent,
                                         .dalloc = unmap_extent,
                                         .purge_forced = purge_extent,
                                         .split = allow_split,
                                         .merge = allow_merge}};
static struct arena records = {.hooks = {.alloc = map_record_extent,
                                         .purge_forced = purge_extent,
                                         .split = allow_split,
                                         .merge = allow_merge}};
static struct arena addresses = {
    .hooks = {.alloc = choose_extent, .split = allow_split, .merge = allow_merge}};

/* ---- The gate ----
 * jemalloc's fork handlers miss the lock under which its address tree grows, and an arena that is
 * made while they run. So fork waits until no thread is inside a call that changes its state. */

static atomic_size_t threads_inside;
static atomic_bool gate_is_closed;

static void enter_jemalloc(void) {
    atomic_fetch_add(&threads_inside, 1);
    while (UNLIKELY(atomic_load(&gate_is_closed))) {
        atomic_fetch_sub(&threads_inside, 1);
        for (unsigned attempt = 0; atomic_load(&gate_is_closed); attempt++) {
            back_off(attempt);
        }
        atomic_fetch_add(&threads_inside, 1);
    }
}

static void leave_jemalloc(void) { atomic_fetch_sub(&threads_inside, 1); }

/* One fork at a time gets here, since each holds the pool registry's lock. */
static void close_gate(void) {
    atomic_store(&gate_is_closed, true);
    for (unsigned attempt = 0; atomic_load(&threads_inside) > 0; attempt++) {
        back_off(attempt);
    }
}

static void open_gate(void) { atomic_store(&gate_is_closed, false); }

static void open_gate_in_child(void) {
    atomic_store(&threads_inside, 0);
    open_gate();
}

/* ---- Arenas ---- */

/* Runs the mallctl "`prefix`.ARENA.`leaf`" and stores what it reads in `value`, if not NULL. */
static void control_arena(const char *prefix, unsigned arena, const char *leaf, size_t *value) {
    char name[64];
    size_t size = sizeof *value;
    (void)snprintf(name, sizeof name, "%s.%u.%s", prefix, arena, leaf);
    tensalloc_je_mallctl(name, value, value ? &size : NULL, NULL, 0);
}

/* Racing threads each make an arena and one wins. A lock would have to survive fork. */
static NOINLINE unsigned make_arena(struct arena *arena) {
    /* jemalloc takes an arena's metadata from the hooks that it is made with, for good. */
    extent_hooks_t *hooks = &records.hooks;
    unsigned made = 0;
    size_t size = sizeof made;
    if (tensalloc_je_mallctl("arenas.create", &made, &size, (void *)&hooks, sizeof(void *)) != 0) {
        return 0;
    }
    char name[64];
    (void)snprintf(name, sizeof name, "arena.%u.extent_hooks", made);
    hooks = &arena->hooks;
    tensalloc_je_mallctl(name, NULL, NULL, (void *)&hooks, sizeof(void *));
    unsigned winner = 0;
    if (atomic_compare_exchange_strong(&arena->index, &winner, made)) {
        return made;
    }
    control_arena("arena", made, "destroy", NULL);
    return winner;
}

static void *arena_allocate(struct arena *arena, size_t size, size_t alignment, int flags) {
    enter_jemalloc();
    unsigned index = atomic_load_explicit(&arena->index, memory_order_acquire);
    index = LIKELY(index != 0) ? index : make_arena(arena);
    flags |= MALLOCX_ARENA(index) | MALLOCX_LG_ALIGN(lowest_bit(alignment));
    void *ptr = index != 0 ? tensalloc_je_mallocx(size, flags) : NULL;
    leave_jemalloc();
    return ptr;
}

static void arena_free(void *ptr, int flags) {
    enter_jemalloc();
    tensalloc_je_dallocx(ptr, flags);
    leave_jemalloc();
}

void jemalloc_purge(void) {
    unsigned indexes[] = {buffers.index, records.index};
    enter_jemalloc();
    if (indexes[0] != 0) {
        tensalloc_je_mallctl("thread.tcache.flush", NULL, NULL, NULL, 0);
    }
    for (size_t i = 0; i < 2; i++) {
        if (indexes[i] != 0) {
            control_arena("arena", indexes[i], "purge", NULL);
        }
    }
    leave_jemalloc();
}

void jemalloc_register_fork_handlers(void) {
    /* Any call initialises it. */
    const char *version = NULL;
    size_t size = sizeof version;
    tensalloc_je_mallctl("version", (void *)&version, &size, NULL, 0);
    pthread_atfork(close_gate, open_gate, open_gate_in_child);
}

#ifdef TA_RECORDS_FROM_MALLOC /* where the sanitizers can watch them */
void *record_alloc(size_t size) {
    void *record = aligned_alloc(CACHE_LINE, round_up(size, CACHE_LINE));
    return record ? memset(record, 0, size) : NULL;
}

void record_free(void *record) { free(record); }
#else
/* Not through jemalloc's thread cache, which mixes the arenas' blocks. */
void *record_alloc(size_t size) {
    return arena_allocate(&records, size, CACHE_LINE, MALLOCX_ZERO | MALLOCX_TCACHE_NONE);
}

void record_free(void *record) {
    if (record) {
        arena_free(record, MALLOCX_TCACHE_NONE);
    }
}
#endif

void *addresses_alloc(size_t size, size_t alignment) {
    return arena_allocate(&addresses, size, alignment, MALLOCX_TCACHE_NONE);
}

void addresses_free(void *start) { arena_free(start, MALLOCX_TCACHE_NONE); }

/* ---- The allocator ---- */

static void *allocate_with(size_t size, size_t alignment, int flags) {
    void *ptr = arena_allocate(&buffers, size, alignment, flags);
    if (!ptr) {
        jemalloc_purge();
        ptr = arena_allocate(&buffers, size, alignment, flags);
    }
    if (!ptr) {
        return error_out_of_memory(size, "the system refused to map that much");
    }
    atomic_fetch_add_explicit(&live_bytes, tensalloc_je_sallocx(ptr, 0), memory_order_relaxed);
    return ptr;
}

static void *base_allocate(ta_allocator *self, size_t size, size_t alignment, ta_stream stream) {
    (void)self, (void)stream;
    return allocate_with(size, alignment, 0);
}

static void *base_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    (void)self;
    return allocate_with(size, alignment, MALLOCX_ZERO);
}

static bool base_owns(ta_allocator *self, const void *ptr) {
    (void)self;
    return page_set_contains(&mapped_pages, ptr);
}

static size_t base_allocated_size(ta_allocator *self, const void *ptr) {
    if (!base_owns(self, ptr)) {
        allocator_foreign_pointer(self, ptr);
        return 0;
    }
    return tensalloc_je_sallocx(ptr, 0);
}

static void base_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    (void)stream;
    size_t size = base_allocated_size(self, ptr);
    if (size > 0) {
        atomic_fetch_sub_explicit(&live_bytes, size, memory_order_relaxed);
        arena_free(ptr, 0);
    }
}

static void *base_resize(ta_allocator *self, void *ptr, struct resize request) {
    if (!base_owns(self, ptr) || (uintptr_t)ptr % request.alignment != 0) {
        return NULL;
    }
    size_t old_size = tensalloc_je_sallocx(ptr, 0);
    size_t wanted = tensalloc_je_nallocx(request.size, MALLOCX_ALIGN(HOST_ALIGNMENT));
    size_t size = old_size;
    if (wanted != old_size && wanted != 0) {
        enter_jemalloc();
        size = tensalloc_je_xallocx(ptr, wanted, 0, 0);
        leave_jemalloc();
        atomic_fetch_add_explicit(&live_bytes, size - old_size, memory_order_relaxed);
    }
    return size == wanted ? ptr : NULL;
}

static int base_map(ta_allocator *self, void *start, size_t size) {
    (void)self;
    int failure = os_map_at(start, size);
    if (failure == 0) {
        atomic_fetch_add(&mapped_bytes, size);
        atomic_fetch_add(&live_bytes, size);
    } else if (failure != EEXIST) {
        error_out_of_memory(size, "the system refused to map that much");
    }
    return failure;
}

static bool base_unmap(ta_allocator *self, void *start, size_t size) {
    (void)self;
    bool unmapped = os_unmap(start, size);
    if (unmapped) {
        atomic_fetch_sub(&mapped_bytes, size);
        atomic_fetch_sub(&live_bytes, size);
    }
    return unmapped;
}

static void base_stats(ta_allocator *self, ta_stats *stats) {
    (void)self;
    unsigned arena = atomic_load(&buffers.index);
    size_t dirty_pages = 0;
    size_t page = 0;
    if (arena != 0) {
        uint64_t epoch = 1; /* writing it refreshes jemalloc's figures */
        size_t size = sizeof page;
        enter_jemalloc();
        tensalloc_je_mallctl("epoch", NULL, NULL, &epoch, sizeof epoch);
        tensalloc_je_mallctl("arenas.page", &page, &size, NULL, 0);
        control_arena("stats.arenas", arena, "pdirty", &dirty_pages);
        leave_jemalloc();
    }
    stats->live_bytes = atomic_load(&live_bytes);
    stats->idle_bytes = dirty_pages * page;
    stats->reserved_bytes = atomic_load(&mapped_bytes);
}

static void base_trim(ta_allocator *self) {
    (void)self;
    jemalloc_purge();
}

static const struct allocator_ops base_ops = {
    .allocate = base_allocate,
    .deallocate = base_deallocate,
    .allocate_zeroed = base_allocate_zeroed,
    .resize = base_resize,
    .allocated_size = base_allocated_size,
    .owns = base_owns,
    .stats = base_stats,
    .trim = base_trim,
    .pages = &(const struct page_ops){base_map, base_unmap},
};

ta_allocator *ta_jemalloc(void) {
    static ta_allocator base =
        STATIC_HOST_ALLOCATOR(&base_ops, "jemalloc",
                              TA_CAN_TELL_ALLOCATED_SIZE | TA_CAN_TELL_OWNERSHIP |
                                  TA_CAN_TELL_STATS | TA_CAN_DISCARD_PAGES);
    return &base;
}
