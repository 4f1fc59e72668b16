/* Fills, copies, host functions and kernels: checked when queued, and run when forced. */
#include "tests/gpu/double/model.h"

#include <stdlib.h>
#include <string.h>

struct CUmod_st {
    char unused;
};

struct CUfunc_st {
    const char *name;
    int kind;
};

static struct CUmod_st the_module;
static struct CUfunc_st kernels[] = {{"delayed_fill", WORK_FILL}, {"delayed_copy", WORK_COPY}};

/* In the order of submission, which respects happens-before. */
static struct work *queue, **queue_end = &queue;

static void run(const struct work *work) {
    if (work->kind == WORK_HOST) {
        run_host_function(work->function, work->to);
    } else if (work->kind == WORK_COPY) {
        memmove(work->to, work->from, work->size);
    } else {
        char *to = work->to;
        size_t filled = min_size(work->size, sizeof work->pattern);
        memcpy(to, &work->pattern, filled);
        for (; filled < work->size; filled *= 2) {
            memcpy(to + filled, to, min_size(filled, work->size - filled));
        }
    }
}

void force(const struct clock *operations) {
    clock_join(&completed, operations);
    for (queue_end = &queue; *queue_end;) {
        struct work *work = *queue_end;
        if (work->tick <= completed.ticks[work->lane]) {
            *queue_end = work->next;
            run(work);
            free(work);
        } else {
            queue_end = &work->next;
        }
    }
    release_past_thresholds();
}

CUresult work_submit(struct stream *stream, struct work work) {
    if (work.kind == WORK_COPY && allocation_at(work.from)) {
        TRY(check_access(stream, work.from, work.size, false));
    }
    if (work.kind != WORK_HOST && allocation_at(work.to)) {
        TRY(check_access(stream, work.to, work.size, true));
    }
    if (stream->into) {
        graph_append(stream->into, work);
        return CUDA_SUCCESS;
    }
    work.lane = stream->lane;
    work.tick = stream->clock.ticks[stream->lane];
    work.next = NULL;
    *queue_end = memcpy(new_record(sizeof work), &work, sizeof work);
    queue_end = &(*queue_end)->next;
    return CUDA_SUCCESS;
}

static CUresult check_allocated(const void *address) {
    REQUIRE(allocation_at(address), "uses %p, which is not allocated", address);
    return CUDA_SUCCESS;
}

static CUresult fill(CUstream handle, CUdeviceptr to, uint32_t pattern, size_t size) {
    struct stream *stream = NULL;
    TRY(check_allocated((void *)to));
    TRY(stream_advance(handle, &stream));
    return work_submit(
        stream,
        (struct work){.kind = WORK_FILL, .to = (void *)to, .size = size, .pattern = pattern});
}

/* A copy to or from pageable memory is over when the call returns. */
static CUresult copy(CUstream handle, void *to, const void *from, size_t size, bool wait) {
    struct stream *stream = NULL;
    TRY(stream_advance(handle, &stream));
    wait = wait || !allocation_at(to) || !allocation_at(from);
    REQUIRE(!wait || !stream->into, "captures a copy of pageable memory");
    TRY(work_submit(stream,
                    (struct work){.kind = WORK_COPY, .to = to, .from = from, .size = size}));
    if (wait) {
        force(&stream->clock);
    }
    return CUDA_SUCCESS;
}

static CUresult copy_on_device(CUstream handle, CUdeviceptr to, CUdeviceptr from, size_t size) {
    TRY(check_allocated((void *)to));
    TRY(check_allocated((void *)from));
    return copy(handle, (void *)to, (void *)from, size, false);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
    ENTER();
    return fill(hStream, dstDevice, uc * 0x01010101U, N);
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N, CUstream hStream) {
    ENTER();
    return fill(hStream, dstDevice, ui, N * sizeof ui);
}

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, size_t N) {
    ENTER();
    return fill(NULL, dstDevice, uc * 0x01010101U, N);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream) {
    ENTER();
    TRY(check_allocated((void *)dstDevice));
    return copy(hStream, (void *)dstDevice, srcHost, ByteCount, false);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
    ENTER();
    TRY(check_allocated((void *)srcDevice));
    return copy(hStream, dstHost, (void *)srcDevice, ByteCount, false);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
    ENTER();
    return copy_on_device(hStream, dstDevice, srcDevice, ByteCount);
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount) {
    ENTER();
    TRY(check_allocated((void *)dstDevice));
    return copy(NULL, (void *)dstDevice, srcHost, ByteCount, true);
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount) {
    ENTER();
    TRY(check_allocated((void *)srcDevice));
    return copy(NULL, dstHost, (void *)srcDevice, ByteCount, true);
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData) {
    ENTER();
    struct stream *stream = NULL;
    TRY(stream_advance(hStream, &stream));
    return work_submit(stream, (struct work){.kind = WORK_HOST, .to = userData, .function = fn});
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER();
    CUcontext context = NULL;
    REQUIRE(image, "no image");
    *module = &the_module;
    return current_context(&context);
}

CUresult cuModuleUnload(CUmodule hmod) {
    ENTER();
    REQUIRE(hmod == &the_module, "not a module");
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    ENTER();
    REQUIRE(hmod == &the_module, "not a module");
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++) {
        if (strcmp(kernels[i].name, name) == 0) {
            *hfunc = &kernels[i];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
    (void)sharedMemBytes;
    ENTER();
    REQUIRE(gridDimX && gridDimY && gridDimZ && blockDimX && blockDimY && blockDimZ, "empty grid");
    REQUIRE(kernelParams && !extra, "only kernelParams is modelled");
    CUdeviceptr to = *(CUdeviceptr *)kernelParams[0];
    size_t size = *(uint64_t *)kernelParams[2] * sizeof(uint32_t);
    return f->kind == WORK_FILL
               ? fill(hStream, to, *(uint32_t *)kernelParams[1], size)
               : copy_on_device(hStream, to, *(CUdeviceptr *)kernelParams[1], size);
}
