#include "check.h"

#include <stdlib.h>

#define DELAY_NANOSECONDS ((uint64_t)200000000)

/* A kernel is a single block, so that the rest of the device is free to run the work that should
 * overtake it. */
enum { BLOCK_THREADS = 256 };

/* kernel(uint32_t *to, SOURCE, uint64_t words, uint64_t nanoseconds) waits, then has each thread
 * store every ntid-th word. The driver compiles it, so no toolkit is needed. */
#define KERNEL(name, source_type, load_source, load_word)                                          \
    ".visible .entry " name "(.param .u64 to_in, .param " source_type " source_in,\n"              \
    "        .param .u64 words_in, .param .u64 delay_in) {\n"                                      \
    "    .reg .pred done;\n"                                                                       \
    "    .reg .u32 word, narrow;\n"                                                                \
    "    .reg .u64 to, from, words, clock, deadline, index, stride, place;\n"                      \
    "    ld.param.u64 to, [to_in];\n"                                                              \
    "    " load_source "\n"                                                                        \
    "    ld.param.u64 words, [words_in];\n"                                                        \
    "    ld.param.u64 deadline, [delay_in];\n"                                                     \
    "    mov.u64 clock, %globaltimer;\n"                                                           \
    "    add.u64 deadline, deadline, clock;\n"                                                     \
    "WAIT:\n"                                                                                      \
    "    mov.u64 clock, %globaltimer;\n"                                                           \
    "    setp.ge.u64 done, clock, deadline;\n"                                                     \
    "    @!done bra WAIT;\n"                                                                       \
    "    mov.u32 narrow, %tid.x;\n"                                                                \
    "    cvt.u64.u32 index, narrow;\n"                                                             \
    "    mov.u32 narrow, %ntid.x;\n"                                                               \
    "    cvt.u64.u32 stride, narrow;\n"                                                            \
    "NEXT:\n"                                                                                      \
    "    setp.ge.u64 done, index, words;\n"                                                        \
    "    @done ret;\n"                                                                             \
    "    " load_word "\n"                                                                          \
    "    mad.lo.u64 place, index, 4, to;\n"                                                        \
    "    st.volatile.u32 [place], word;\n"                                                         \
    "    add.u64 index, index, stride;\n"                                                          \
    "    bra NEXT;\n"                                                                              \
    "}\n"

#define FILL_KERNEL KERNEL("delayed_fill", ".u32", "ld.param.u32 word, [source_in];", "")
#define COPY_KERNEL                                                                                \
    KERNEL("delayed_copy", ".u64", "ld.param.u64 from, [source_in];",                              \
           "mad.lo.u64 place, index, 4, from; ld.volatile.u32 word, [place];")

static const char kernels[] =
    ".version 6.0\n.target sm_50\n.address_size 64\n" FILL_KERNEL COPY_KERNEL;

static _Thread_local CUfunction fill_kernel, copy_kernel;

/* Loading a module may wait for the device, which would hide the races that the checks look for. So
 * it is done before any work is queued. */
static void load_kernels(void) {
    CUmodule module = NULL;
    CU(cuModuleLoadData, &module, kernels);
    CU(cuModuleGetFunction, &fill_kernel, module, "delayed_fill");
    CU(cuModuleGetFunction, &copy_kernel, module, "delayed_copy");
}

void use_device(int device) {
    enter_context(device);
    load_kernels();
}

static void launch(CUfunction kernel, void *to, void *source, size_t size, uint64_t delay,
                   CUstream stream) {
    uint64_t words = size / sizeof(uint32_t);
    void *parameters[] = {&to, source, &words, &delay};
    CU(cuLaunchKernel, kernel, 1, 1, 1, BLOCK_THREADS, 1, 1, 0, stream, parameters, NULL);
    EXPECT(delay == 0 || driver.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY,
           "delayed work did not stay queued, so this run would prove nothing");
}

CUstream new_stream(void) {
    CUstream stream = NULL;
    CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
}

void wait_for_stream(CUstream waiter, CUstream leader) {
    CUevent event = NULL;
    CU(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    CU(cuEventRecord, event, leader);
    CU(cuStreamWaitEvent, waiter, event, 0);
}

void fill(void *buffer, size_t size, uint32_t value, CUstream stream) {
    CU(cuMemsetD32Async, (CUdeviceptr)buffer, value, size / sizeof value, stream);
}

void copy(void *to, const void *from, size_t size, CUstream stream) {
    launch(copy_kernel, to, (void *)&from, size, 0, stream);
}

void slow_fill(void *buffer, size_t size, uint32_t value, CUstream stream) {
    launch(fill_kernel, buffer, &value, size, DELAY_NANOSECONDS, stream);
}

void slow_copy(void *to, const void *from, size_t size, CUstream stream) {
    launch(copy_kernel, to, (void *)&from, size, DELAY_NANOSECONDS, stream);
}

void expect_filled(const void *buffer, size_t size, uint32_t value, const char *what) {
    uint32_t *words = malloc(size);
    EXPECT(words, "no host memory for a copy of %zu bytes", size);
    CU(cuMemcpyDtoH, words, (CUdeviceptr)buffer, size);
    for (size_t i = 0; i < size / sizeof *words; i++) {
        EXPECT(words[i] == value, "%s: word %zu of %s holds %#x, not %#x", what, i,
               ta_format_size(size).text, words[i], value);
    }
    free(words);
}
