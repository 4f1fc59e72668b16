#include "worker/heap.h"

#include "support.h"
#include "worker/device_heap.h"
#include "worker/peer.h"

#include <dlfcn.h>
#include <stdlib.h>

static ta_allocator *tensalloc_of_kind(heap_kind kind) {
    switch (kind) {
    case HEAP_ADAPTER:
        return required(ta_profiled_new(ta_host()));
    case HEAP_TRACKED:
        return ta_tracker_allocator(required(ta_tracker_new(ta_host())));
    case HEAP_BASE:
        return ta_jemalloc();
    default:
        return ta_host();
    }
}

heap heap_open(const job *request) {
    if (request->heap >= HEAP_CUDA) {
        return (heap){.device = device_heap_open(request->heap)};
    }
    if (request->heap != HEAP_LIBRARY) {
        return (heap){.convention = CALL_TENSALLOC,
                      .allocator = tensalloc_of_kind(request->heap),
                      .ta_alloc = ta_alloc,
                      .ta_free = ta_free};
    }
    heap peer = {.library = peer_open(request->library)};
    peer.mi_malloc_aligned = peer_symbol(peer.library, "mi_malloc_aligned");
    peer.posix_memalign = peer_symbol(peer.library, "posix_memalign");
    peer.convention = peer.mi_malloc_aligned ? CALL_MIMALLOC : CALL_POSIX;
    peer.free = peer_symbol(peer.library, peer.mi_malloc_aligned ? "mi_free" : "free");
    peer.realloc = peer_symbol(peer.library, peer.mi_malloc_aligned ? "mi_realloc" : "realloc");
    if (!peer.free || (!peer.mi_malloc_aligned && !peer.posix_memalign)) {
        job_fail(STATUS_UNPROVEN, "the library does not itself define posix_memalign and free");
    }
    return peer;
}

static void prove_buffer(const heap *subject, size_t size, identity *found) {
    size_t counted_before = subject->library ? peer_counted_bytes(subject->library) : 0;
    void *buffer = heap_alloc(subject, size);
    if ((uintptr_t)buffer % HEAP_ALIGNMENT != 0) {
        job_fail(STATUS_UNPROVEN, "a buffer is not aligned to %d bytes", HEAP_ALIGNMENT);
    }
    bool owned = false;
    if (subject->library) {
        owned = peer_served(subject->library, buffer, counted_before, found);
    } else if (ta_allocator_can(subject->allocator, TA_CAN_TELL_OWNERSHIP)) {
        snprintf(found->proof, sizeof found->proof, "ta_owns");
        owned = ta_owns(subject->allocator, buffer);
    } else {
        snprintf(found->proof, sizeof found->proof, "ta_allocated_size");
        owned = ta_allocated_size(subject->allocator, buffer) >= size;
    }
    if (!owned) {
        job_fail(STATUS_UNPROVEN, "%s disowns a buffer of %zu bytes", found->proof, size);
    }
    heap_free(subject, buffer);
}

void heap_prove(const heap *subject, identity *found) {
    if (subject->device) {
        subject->device->prove(found);
        return;
    }
    prove_buffer(subject, 4 * KIB, found);
    prove_buffer(subject, 4 * MIB, found);
    if (subject->library) {
        peer_version(subject->library, found);
    } else {
        snprintf(found->version, sizeof found->version, "%s", ta_version());
    }
    Dl_info place;
    void *entry = subject->library ? (void *)subject->free : (void *)subject->ta_free;
    if (!dladdr(entry, &place) || !realpath(place.dli_fname, found->library)) {
        job_fail(STATUS_UNPROVEN, "cannot tell which file holds the allocator");
    }
}

void *heap_realloc(const heap *subject, void *buffer, size_t size) {
    if (subject->library && !subject->realloc) {
        job_fail(STATUS_SKIPPED, "the library does not itself define realloc");
    }
    void *resized = subject->library ? subject->realloc(buffer, size)
                                     : ta_realloc(subject->allocator, buffer, size, HEAP_ALIGNMENT);
    if (!resized) {
        heap_refused(subject, size);
    }
    return resized;
}

void heap_release_idle(const heap *subject) {
    if (!subject->library) {
        ta_trim(subject->allocator);
    } else if (!peer_release_idle(subject->library)) {
        job_fail(STATUS_SKIPPED, "no release call is known for this library");
    }
}

void heap_refused(const heap *subject, size_t size) {
    job_fail(STATUS_REFUSED, "no buffer of %s%s%s", ta_format_size(size).text,
             subject->library ? "" : ": ", subject->library ? "" : ta_error_message());
}
