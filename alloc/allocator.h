/* The inside of a ta_allocator. A built-in allocator embeds one as its first member. */
#ifndef ALLOC_ALLOCATOR_H
#define ALLOC_ALLOCATOR_H

#include <stdatomic.h>
#include <tensalloc/allocator.h>

enum { HOST_ALIGNMENT = 64, DEVICE_ALIGNMENT = 256 };

struct resize {
    size_t size;
    unsigned alignment;
    bool may_move;
};

/* A base's pages at addresses that a pool chooses. Unlike the other slots, these are called with
 * the pool's lock held, so they must not call malloc. */
struct page_ops {
    /* Returns an errno, as os_map_at does, and records any error but EEXIST. */
    int (*map)(ta_allocator *self, void *start, size_t size);
    bool (*unmap)(ta_allocator *self, void *start, size_t size);
};

/* The slots of ta_allocator_spec, with the same preconditions. The differences: a failure must
 * record its error, and an optional slot is called only if `capabilities` has its bit. */
struct allocator_ops {
    void *(*allocate)(ta_allocator *self, size_t size, size_t alignment, ta_stream stream);
    void (*deallocate)(ta_allocator *self, void *ptr, ta_stream stream);
    ta_error (*record_stream)(ta_allocator *self, void *ptr, ta_stream stream);
    void *(*allocate_zeroed)(ta_allocator *self, size_t size, size_t alignment);
    /* May be NULL. Returns NULL to have the buffer copied instead, which is no failure. */
    void *(*resize)(ta_allocator *self, void *ptr, struct resize request);
    size_t (*requested_size)(ta_allocator *self, const void *ptr);
    size_t (*allocated_size)(ta_allocator *self, const void *ptr);
    bool (*owns)(ta_allocator *self, const void *ptr);
    void (*stats)(ta_allocator *self, ta_stats *stats);
    void (*trim)(ta_allocator *self);    /* may be NULL; ta_trim goes on to the upstream */
    void (*destroy)(ta_allocator *self); /* releases the upstream too */
    /* May be NULL. Told of a free that a wrapper above has refused; it must not free `ptr`. */
    void (*foreign_free)(ta_allocator *self, void *ptr);
    const struct page_ops *pages; /* may be NULL */
};

struct ta_allocator {
    const struct allocator_ops *ops;
    size_t default_alignment;
    ta_allocator *upstream; /* NULL in a base */
    const char *name;
    ta_memory_kind kind;
    int device;
    int device_type; /* of device memory: DLPack's DLDeviceType, or 0 for CUDA */
    unsigned capabilities;
    bool immortal; /* not counted, so that threads do not fight over its cache line */
    atomic_size_t references;
};

/* The initialiser of a static base for host memory. */
#define STATIC_HOST_ALLOCATOR(table, text, can)                                                    \
    {.ops = (table),                                                                               \
     .default_alignment = HOST_ALIGNMENT,                                                          \
     .name = (text),                                                                               \
     .device = -1,                                                                                 \
     .capabilities = (can),                                                                        \
     .immortal = true}

static inline void allocator_retain(ta_allocator *self) {
    if (!self->immortal) {
        atomic_fetch_add_explicit(&self->references, 1, memory_order_relaxed);
    }
}

static inline void allocator_release(ta_allocator *self) {
    if (!self->immortal &&
        atomic_fetch_sub_explicit(&self->references, 1, memory_order_acq_rel) == 1) {
        self->ops->destroy(self);
    }
}

static inline void *allocator_resize(ta_allocator *self, void *ptr, struct resize request) {
    return self->ops->resize ? self->ops->resize(self, ptr, request) : NULL;
}

/* Sets up a wrapper with one reference, which retains `upstream` and holds its kind of memory. */
static inline void allocator_init_wrapper(ta_allocator *self, const struct allocator_ops *ops,
                                          const char *name, ta_allocator *upstream,
                                          unsigned capabilities) {
    self->ops = ops;
    self->default_alignment = upstream->default_alignment;
    self->upstream = upstream;
    self->name = name;
    self->kind = upstream->kind;
    self->device = upstream->device;
    self->device_type = upstream->device_type;
    self->capabilities = capabilities;
    self->immortal = false;
    atomic_init(&self->references, 1);
    allocator_retain(upstream);
}

/* Slots for a wrapper that hands out its upstream's pointers and has nothing to add. */
ta_error forward_record_stream(ta_allocator *self, void *ptr, ta_stream stream);
size_t forward_allocated_size(ta_allocator *self, const void *ptr);
void forward_stats(ta_allocator *self, ta_stats *stats);

/* Records that `ptr` is not a live buffer of `self`. */
ta_error allocator_foreign_pointer(const ta_allocator *self, const void *ptr);

/* The same for a free that a wrapper refuses. A guard beneath it gets to say what went wrong. */
void allocator_foreign_free(ta_allocator *self, void *ptr);

/* Returns `size`, having recorded a foreign pointer if it is 0. */
size_t allocator_size_or_error(const ta_allocator *self, const void *ptr, size_t size);

/* The outermost layer of `allocator` with this table. If there is none, it records that `function`
 * needs a `what`, and returns NULL. */
ta_allocator *allocator_find_layer(ta_allocator *allocator, const struct allocator_ops *ops,
                                   const char *what, const char *function);

#endif
