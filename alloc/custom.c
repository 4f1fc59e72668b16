/* Allocators written outside the library: adapts a ta_allocator_spec to the internal table. */
#include "alloc/allocator.h"
#include "alloc/device_type.h"
#include "alloc/error.h"
#include "alloc/preconditions.h"
#include "alloc/sized_struct.h"

#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensalloc/custom.h>

struct custom {
    ta_allocator base;
    ta_allocator_spec spec;
    void *context;
    char name[];
};

static const struct struct_layout spec_layout = {
    "ta_allocator_spec", SIZE_THROUGH(ta_allocator_spec, destroy), sizeof(ta_allocator_spec)};

static struct custom *as_custom(ta_allocator *self) { return (struct custom *)self; }

/* ---- The slots ---- */

/* The layers above rely on two things that the user's function may have left undone: that a failure
 * has recorded an error, and that a buffer is aligned. */
static void *check_result(struct custom *custom, void *ptr, size_t size, size_t alignment,
                          ta_stream stream, unsigned serial_before) {
    if (!ptr && error_serial() == serial_before) {
        char cause[128];
        (void)snprintf(cause, sizeof cause, "allocator '%s' refused", custom->name);
        return error_out_of_memory(size, cause);
    }
    if (((uintptr_t)ptr & (alignment - 1)) != 0) {
        custom->spec.deallocate(custom->context, ptr, stream);
        ta_set_error(TA_ERROR_UNSUPPORTED, "allocator '%s' did not honour an alignment of %zu",
                     custom->name, alignment);
        return NULL;
    }
    return ptr;
}

static void *custom_allocate(ta_allocator *self, size_t size, size_t alignment, ta_stream stream) {
    assert(is_checked_request(self, size, alignment));
    struct custom *custom = as_custom(self);
    unsigned serial = error_serial();
    void *ptr = custom->spec.allocate(custom->context, size, alignment, stream);
    return check_result(custom, ptr, size, alignment, stream, serial);
}

/* This never goes straight to a wrapper's upstream, even with `forwards_pointers`: the user's
 * `deallocate` would later get a buffer that the user's `allocate` had not seen. */
static void *custom_allocate_zeroed(ta_allocator *self, size_t size, size_t alignment) {
    assert(is_checked_request(self, size, alignment));
    struct custom *custom = as_custom(self);
    if (custom->spec.allocate_zeroed) {
        unsigned serial = error_serial();
        void *ptr = custom->spec.allocate_zeroed(custom->context, size, alignment);
        return check_result(custom, ptr, size, alignment, TA_STREAM_NONE, serial);
    }
    if (self->kind == TA_MEMORY_DEVICE) {
        ta_set_error(TA_ERROR_UNSUPPORTED, "allocator '%s' cannot zero device memory", self->name);
        return NULL;
    }
    void *ptr = custom_allocate(self, size, alignment, TA_STREAM_NONE);
    return ptr ? memset(ptr, 0, size) : NULL;
}

/* The user's function may move the buffer, so it is not called when the caller forbids a move. Nor
 * is a wrapper's upstream asked in its place, since the user would not hear of the new size. */
static void *custom_resize(ta_allocator *self, void *ptr, struct resize request) {
    assert(ptr && is_checked_request(self, request.size, request.alignment));
    struct custom *custom = as_custom(self);
    return custom->spec.resize && request.may_move
               ? custom->spec.resize(custom->context, ptr, request.size, request.alignment)
               : NULL;
}

static void custom_deallocate(ta_allocator *self, void *ptr, ta_stream stream) {
    assert(ptr);
    as_custom(self)->spec.deallocate(as_custom(self)->context, ptr, stream);
}

/* The next five are called only if capabilities_of found the user's function or, failing that, an
 * upstream that can answer. */

static ta_error custom_record_stream(ta_allocator *self, void *ptr, ta_stream stream) {
    assert(ptr && ta_allocator_can(self, TA_CAN_ORDER_STREAMS));
    struct custom *custom = as_custom(self);
    if (!custom->spec.record_stream) {
        return forward_record_stream(self, ptr, stream);
    }
    unsigned serial = error_serial();
    ta_error error = custom->spec.record_stream(custom->context, ptr, stream);
    if (error && error_serial() == serial) {
        ta_set_error(error, "allocator '%s' could not record a stream", self->name);
    }
    return error;
}

static size_t custom_requested_size(ta_allocator *self, const void *ptr) {
    assert(ptr && ta_allocator_can(self, TA_CAN_TELL_REQUESTED_SIZE));
    struct custom *custom = as_custom(self);
    return custom->spec.requested_size ? custom->spec.requested_size(custom->context, ptr)
                                       : ta_requested_size(self->upstream, ptr);
}

static size_t custom_allocated_size(ta_allocator *self, const void *ptr) {
    assert(ptr && ta_allocator_can(self, TA_CAN_TELL_ALLOCATED_SIZE));
    struct custom *custom = as_custom(self);
    return custom->spec.allocated_size ? custom->spec.allocated_size(custom->context, ptr)
                                       : forward_allocated_size(self, ptr);
}

static bool custom_owns(ta_allocator *self, const void *ptr) {
    assert(ptr && ta_allocator_can(self, TA_CAN_TELL_OWNERSHIP));
    struct custom *custom = as_custom(self);
    return custom->spec.owns ? custom->spec.owns(custom->context, ptr)
                             : ta_owns(self->upstream, ptr);
}

static void custom_stats(ta_allocator *self, ta_stats *stats) {
    assert(ta_allocator_can(self, TA_CAN_TELL_STATS));
    struct custom *custom = as_custom(self);
    if (custom->spec.stats) {
        custom->spec.stats(custom->context, stats);
    } else {
        forward_stats(self, stats);
    }
}

static void custom_trim(ta_allocator *self) {
    struct custom *custom = as_custom(self);
    if (custom->spec.trim) {
        custom->spec.trim(custom->context);
    }
}

static void custom_destroy(ta_allocator *self) {
    struct custom *custom = as_custom(self);
    if (custom->spec.destroy) {
        custom->spec.destroy(custom->context);
    }
    ta_release(self->upstream);
    free(custom);
}

static const struct allocator_ops custom_ops = {
    .allocate = custom_allocate,
    .deallocate = custom_deallocate,
    .record_stream = custom_record_stream,
    .allocate_zeroed = custom_allocate_zeroed,
    .resize = custom_resize,
    .requested_size = custom_requested_size,
    .allocated_size = custom_allocated_size,
    .owns = custom_owns,
    .stats = custom_stats,
    .trim = custom_trim,
    .destroy = custom_destroy,
};

/* ---- Making one ---- */

static ta_error check_wrapper(const ta_allocator_spec *spec) {
    const ta_allocator *upstream = spec->upstream;
    bool needs_streams =
        upstream->kind == TA_MEMORY_DEVICE || ta_allocator_can(upstream, TA_CAN_ORDER_STREAMS);
    if (needs_streams && !spec->record_stream && !spec->forwards_pointers) {
        return ta_set_error(TA_ERROR_UNSUPPORTED,
                            "allocator '%s' has no record_stream, so it cannot wrap '%s', whose "
                            "memory is used on streams",
                            spec->name, upstream->name);
    }
    return TA_OK;
}

static ta_error check_base(const ta_allocator_spec *spec) {
    if (spec->forwards_pointers) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT,
                            "allocator '%s' sets forwards_pointers, but has no upstream",
                            spec->name);
    }
    if ((unsigned)spec->kind > TA_MEMORY_DEVICE) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "unknown memory kind %d", (int)spec->kind);
    }
    if (spec->kind == TA_MEMORY_DEVICE && spec->device < 0) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT, "bad device ordinal %d", spec->device);
    }
    return spec->kind == TA_MEMORY_HOST ? TA_OK : device_type_check(spec->device_type);
}

static ta_error check_spec(const ta_allocator_spec *spec) {
    if (!spec->name || !spec->allocate || !spec->deallocate) {
        return ta_set_error(TA_ERROR_INVALID_ARGUMENT,
                            "a ta_allocator_spec needs name, allocate and deallocate");
    }
    return spec->upstream ? check_wrapper(spec) : check_base(spec);
}

/* TA_CAN_DISCARD_PAGES is never inherited, since a wrapper may have locked or registered them. */
static unsigned inherited_capabilities(const ta_allocator_spec *spec) {
    unsigned about_pointers = TA_CAN_TELL_REQUESTED_SIZE | TA_CAN_TELL_ALLOCATED_SIZE |
                              TA_CAN_TELL_OWNERSHIP | TA_CAN_ORDER_STREAMS;
    unsigned wanted = TA_CAN_TELL_STATS | (spec->forwards_pointers ? about_pointers : 0U);
    return spec->upstream ? spec->upstream->capabilities & wanted : 0U;
}

static unsigned capabilities_of(const ta_allocator_spec *spec) {
    return (spec->requested_size ? TA_CAN_TELL_REQUESTED_SIZE : 0U) |
           (spec->allocated_size ? TA_CAN_TELL_ALLOCATED_SIZE : 0U) |
           (spec->owns ? TA_CAN_TELL_OWNERSHIP : 0U) | (spec->stats ? TA_CAN_TELL_STATS : 0U) |
           (spec->record_stream ? TA_CAN_ORDER_STREAMS : 0U) |
           (spec->discardable_pages ? TA_CAN_DISCARD_PAGES : 0U) | inherited_capabilities(spec);
}

/* CUDA is always stored as 0, so that a profile does not take its two spellings for two devices. */
static int device_type_of_base(const ta_allocator_spec *spec) {
    return spec->kind == TA_MEMORY_HOST || spec->device_type == DL_CUDA ? 0 : spec->device_type;
}

ta_allocator *ta_allocator_new(const ta_allocator_spec *spec, void *context) {
    ta_allocator_spec ours = {.struct_size = sizeof ours};
    if (sized_struct_read(&spec_layout, &ours, spec) || check_spec(&ours)) {
        return NULL;
    }
    size_t name_size = strlen(ours.name) + 1;
    struct custom *custom = malloc(sizeof *custom + name_size);
    if (!custom) {
        return error_out_of_memory(sizeof *custom + name_size, "no room for an allocator");
    }
    memcpy(custom->name, ours.name, name_size);
    custom->spec = ours;
    custom->context = context;
    if (ours.upstream) {
        allocator_init_wrapper(&custom->base, &custom_ops, custom->name, ours.upstream,
                               capabilities_of(&ours));
    } else {
        bool on_device = ours.kind == TA_MEMORY_DEVICE;
        custom->base = (ta_allocator){
            .ops = &custom_ops,
            .default_alignment = on_device ? DEVICE_ALIGNMENT : HOST_ALIGNMENT,
            .name = custom->name,
            .kind = ours.kind,
            .device = on_device ? ours.device : -1,
            .device_type = device_type_of_base(&ours),
            .capabilities = capabilities_of(&ours),
            .references = 1,
        };
    }
    return &custom->base;
}

/* ---- Getters ---- */

ta_allocator *ta_allocator_upstream(const ta_allocator *allocator) {
    return allocator ? allocator->upstream : NULL;
}

void *ta_allocator_context(const ta_allocator *allocator) {
    return allocator && allocator->ops == &custom_ops ? ((const struct custom *)allocator)->context
                                                      : NULL;
}
