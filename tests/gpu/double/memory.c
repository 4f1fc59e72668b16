/* The table of allocations, the checks of their uses, and the calls that need no pool. */
#include "tests/gpu/double/model.h"

#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

static void *table;
static size_t taken_bytes[MAX_DEVICES];
static char *last_given; /* offered again first */

char *map_addresses(size_t size) {
    char *start = mmap(last_given, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
        abort();
    }
    return start;
}

void unmap_addresses(char *start, size_t size) {
    munmap(start, size);
    last_given = start;
}

bool device_take(int device, size_t size) {
    if (size > machine.device_bytes - taken_bytes[device]) {
        return false;
    }
    taken_bytes[device] += size;
    resources.device_bytes += size;
    return true;
}

void device_give(int device, size_t size) {
    taken_bytes[device] -= size;
    resources.device_bytes -= size;
}

/* Ranges that overlap are equal. */
static int compare(const void *left, const void *right) {
    const struct allocation *a = left;
    const struct allocation *b = right;
    return ((uintptr_t)a->start >= (uintptr_t)b->start + b->size) -
           ((uintptr_t)b->start >= (uintptr_t)a->start + a->size);
}

struct allocation *allocation_add(char *start, size_t size, int source, int device) {
    struct allocation *allocation = new_record(sizeof *allocation);
    allocation->start = start;
    allocation->size = size;
    allocation->source = source;
    allocation->device = device;
    allocation->reachable_from = 1U << device;
    if (!tsearch(allocation, &table, compare)) {
        abort();
    }
    resources.allocations++;
    return allocation;
}

void forget_accesses(struct access **accesses) {
    while (*accesses) {
        struct access *access = *accesses;
        *accesses = access->next;
        free(access);
    }
}

void allocation_remove(struct allocation *allocation) {
    forget_accesses(&allocation->accesses);
    tdelete(allocation, &table, compare);
    resources.allocations--;
    free(allocation);
}

struct allocation *allocation_at(const void *address) {
    struct allocation key;
    key.start = (char *)address;
    key.size = 1;
    struct allocation **found = tfind(&key, &table, compare);
    return found ? *found : NULL;
}

/* Checks the stream's latest operation against the earlier ones in a list, and adds it. */
static CUresult add_access(struct access **accesses, const struct stream *stream, const char *start,
                           size_t size, bool write) {
    const struct clock *followed = stream->into ? &stream->captured : &stream->clock;
    const char *end = start + size;
    struct access **link = accesses;
    while (*link) {
        struct access *earlier = *link;
        bool is_over = !stream->into && earlier->tick <= completed.ticks[earlier->lane];
        bool follows = is_over || earlier->tick <= followed->ticks[earlier->lane];
        REQUIRE(follows || !(write || earlier->write) || earlier->end <= start ||
                    end <= earlier->start,
                "races with another stream's use of %p", (const void *)start);
        /* Whatever would race with such an access also races with the new one. */
        bool is_covered =
            follows && start <= earlier->start && earlier->end <= end && (write || !earlier->write);
        if (is_over || is_covered) {
            *link = earlier->next;
            free(earlier);
        } else {
            link = &earlier->next;
        }
    }
    *link = new_record(sizeof **link);
    **link = (struct access){start, end, write, stream->lane, followed->ticks[stream->lane], NULL};
    return CUDA_SUCCESS;
}

CUresult check_access(struct stream *stream, const void *start, size_t size, bool write) {
    struct allocation *used = allocation_at(start);
    REQUIRE(size <= used->size - (size_t)((const char *)start - used->start),
            "runs past the end of %p", (void *)used->start);
    unsigned reach = used->extent ? pool_reach(used->extent) : used->reachable_from;
    REQUIRE(reach >> stream->context->device & 1, "device %d has no access to %p",
            stream->context->device, start);
    if (stream->into && used->graph != stream->into) {
        /* Its order with work outside the graph is checked at each launch. */
        return add_access(&stream->into->accesses, stream, start, size, write);
    }
    REQUIRE(!used->dormant && (stream->into || !used->graph || !used->graph->origin),
            "uses %p, which its graph has not allocated", start);
    REQUIRE(stream_follows(stream, &used->born), "uses %p before its allocation", start);
    clock_note(&used->uses, stream);
    return add_access(stream->into ? &stream->into->accesses : &used->accesses, stream, start, size,
                      write);
}

CUresult check_free(const struct stream *stream, const struct allocation *allocation) {
    REQUIRE(stream_follows(stream, &allocation->born), "frees %p before its allocation",
            (void *)allocation->start);
    REQUIRE(stream_follows(stream, &allocation->uses), "frees %p before another stream's use of it",
            (void *)allocation->start);
    return CUDA_SUCCESS;
}

static CUresult check_idle(const struct allocation *allocation) {
    REQUIRE(allocation, "the memory is not allocated");
    REQUIRE(is_complete(&allocation->born) && is_complete(&allocation->uses),
            "%p is still in use on a stream", (void *)allocation->start);
    return CUDA_SUCCESS;
}

void cuda_double_host_access(const void *ptr) {
    LOCK_MODEL();
    (void)check_idle(allocation_at(ptr));
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    ENTER();
    CUcontext context = NULL;
    TRY(current_context(&context));
    *total = machine.device_bytes;
    *free = machine.device_bytes - taken_bytes[context->device];
    return CUDA_SUCCESS;
}

static CUresult begin_unordered_call(CUcontext *context) {
    TRY(current_context(context));
    return check_unsafe_call();
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    ENTER();
    CUcontext context = NULL;
    TRY(begin_unordered_call(&context));
    REQUIRE(bytesize > 0, "asks for no bytes");
    if (!device_take(context->device, bytesize)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    char *start = map_addresses(bytesize);
    /* Access is up to the contexts, whose peer switches are not modelled. */
    allocation_add(start, bytesize, FROM_MALLOC, context->device)->reachable_from = ~0U;
    *dptr = (CUdeviceptr)start;
    return CUDA_SUCCESS;
}

/* The real calls may wait for the device, but do not promise to. */
static CUresult find_to_free(const void *start, unsigned source, struct allocation **allocation) {
    CUcontext context = NULL;
    TRY(begin_unordered_call(&context));
    *allocation = allocation_at(start);
    REQUIRE(*allocation && (*allocation)->start == start && (*allocation)->source == source,
            "%p is not from the matching allocation call", start);
    return check_idle(*allocation);
}

CUresult cuMemFree(CUdeviceptr dptr) {
    ENTER();
    struct allocation *allocation = NULL;
    TRY(find_to_free((void *)dptr, FROM_MALLOC, &allocation));
    device_give(allocation->device, allocation->size);
    unmap_addresses(allocation->start, allocation->size);
    allocation_remove(allocation);
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags) {
    ENTER();
    CUcontext context = NULL;
    TRY(begin_unordered_call(&context));
    REQUIRE(bytesize > 0, "asks for no bytes");
    if (bytesize > machine.pinnable_bytes - resources.pinned_bytes) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    char *start = map_addresses(bytesize);
    struct allocation *allocation = allocation_add(start, bytesize, FROM_HOST, context->device);
    if (Flags & CU_MEMHOSTALLOC_PORTABLE) {
        allocation->reachable_from = ~0U;
    }
    resources.pinned_bytes += bytesize;
    *pp = start;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *p) {
    ENTER();
    struct allocation *allocation = NULL;
    TRY(find_to_free(p, FROM_HOST, &allocation));
    munmap(p, allocation->size);
    resources.pinned_bytes -= allocation->size;
    allocation_remove(allocation);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags) {
    ENTER();
    CUcontext context = NULL;
    TRY(begin_unordered_call(&context));
    REQUIRE(bytesize > 0 && msync(p, bytesize, MS_ASYNC) == 0, "%p is not mapped pages", p);
    REQUIRE(!allocation_at(p), "%p is registered already", p);
    if (bytesize > machine.pinnable_bytes - resources.pinned_bytes) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    struct allocation *allocation = allocation_add(p, bytesize, FROM_REGISTER, context->device);
    if (Flags & CU_MEMHOSTREGISTER_PORTABLE) {
        allocation->reachable_from = ~0U;
    }
    resources.pinned_bytes += bytesize;
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *p) {
    ENTER();
    struct allocation *allocation = NULL;
    TRY(find_to_free(p, FROM_REGISTER, &allocation));
    REQUIRE(msync(p, allocation->size, MS_ASYNC) == 0, "%p was unmapped while registered", p);
    resources.pinned_bytes -= allocation->size;
    allocation_remove(allocation);
    return CUDA_SUCCESS;
}
