/* The table of allocations, the checks of their uses, and the calls that need no pool. */
#include "tests/gpu/double/model.h"

#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

static void *table;
static size_t taken_bytes[MAX_DEVICES];
static char *last_given; /* offered again first */

static char *map(size_t size) {
    char *start = mmap(last_given, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

char *device_take(int device, size_t size) {
    char *start = size <= machine.device_bytes - taken_bytes[device] ? map(size) : NULL;
    if (start) {
        taken_bytes[device] += size;
        resources.device_bytes += size;
    }
    return start;
}

void device_give(int device, char *start, size_t size) {
    munmap(start, size);
    last_given = start;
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

void allocation_remove(struct allocation *allocation) {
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

CUresult check_access(struct stream *stream, const void *start, size_t size, bool write) {
    struct allocation *used = allocation_at(start);
    REQUIRE(size <= used->size - (size_t)((const char *)start - used->start),
            "runs past the end of %p", (void *)used->start);
    unsigned reach = used->extent ? pool_reach(used->extent) : used->reachable_from;
    REQUIRE(reach >> stream->context->device & 1, "device %d has no access to %p",
            stream->context->device, start);
    if (stream->into && used->graph != stream->into) {
        return CUDA_SUCCESS; /* checked at each launch */
    }
    REQUIRE(!used->dormant && (stream->into || !used->graph || !used->graph->origin),
            "uses %p, which its graph has not allocated", start);
    REQUIRE(stream_follows(stream, &used->born), "uses %p before its allocation", start);
    REQUIRE(stream_follows(stream, &used->writes) &&
                (!write || stream_follows(stream, &used->reads)),
            "races with another stream's use of %p", start);
    clock_note(write ? &used->writes : &used->reads, stream);
    return CUDA_SUCCESS;
}

CUresult check_free(const struct stream *stream, const struct allocation *allocation) {
    REQUIRE(stream_follows(stream, &allocation->born), "frees %p before its allocation",
            (void *)allocation->start);
    REQUIRE(stream_follows(stream, &allocation->writes) &&
                stream_follows(stream, &allocation->reads),
            "frees %p before another stream's use of it", (void *)allocation->start);
    return CUDA_SUCCESS;
}

static CUresult check_idle(const struct allocation *allocation) {
    REQUIRE(allocation, "the memory is not allocated");
    REQUIRE(is_complete(&allocation->born) && is_complete(&allocation->writes) &&
                is_complete(&allocation->reads),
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
    char *start = device_take(context->device, bytesize);
    if (!start) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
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
    device_give(allocation->device, allocation->start, allocation->size);
    allocation_remove(allocation);
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags) {
    ENTER();
    CUcontext context = NULL;
    TRY(begin_unordered_call(&context));
    REQUIRE(bytesize > 0, "asks for no bytes");
    char *start =
        bytesize <= machine.pinnable_bytes - resources.pinned_bytes ? map(bytesize) : NULL;
    if (!start) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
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
