/* A scope for each node that ONNX Runtime runs.
 *
 * The runtime has no hook for nodes, and its profiler names them only after the run. But it runs
 * every node through the virtual method OpKernel::Compute, so during a profile the kernels' vtables
 * lead here instead. That class is not part of the stable ABI. Two facts about it are used, and
 * each is checked first: the slot of Compute, and where a kernel keeps its OrtKernelInfo. */
#include "onnxruntime.h"

#include <tensalloc/tensalloc.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Compute returns a C++ object through a hidden pointer. On x86-64 that pointer is passed like an
 * ordinary first argument, so C can pass it on. AArch64, for one, uses a register of its own. */
#ifdef __x86_64__
enum { CAN_FORWARD_COMPUTE = true };
#else
enum { CAN_FORWARD_COMPUTE = false };
#endif

enum { COMPUTE_SLOT = 2 }; /* after the two destructors */
enum { PART_SIZE = 512, MOST_INFO_WORDS = 32 };

struct kernel {
    void **vtable;
    const void *info;
};

typedef void *compute_function(void *status, const struct kernel *kernel, void *context);
typedef void *text_getter(const void *info, char *text, size_t *size);

static const struct ort_api *api;
static bool has_operator_types;
static struct overrides computes;
static _Atomic enum { UNCHECKED, AS_EXPECTED, DIFFERENT } kernel_layout;

/* Whether the two words at `words` are aligned and in mapped memory. */
static bool is_mapped(const void *const *words) {
    uintptr_t address = (uintptr_t)words;
    uintptr_t page = address & -(uintptr_t)sysconf(_SC_PAGESIZE);
    unsigned char resident[2];
    return address % sizeof *words == 0 &&
           mincore((void *)page, address - page + 2 * sizeof *words, resident) == 0;
}

/* An OrtKernelInfo starts with a pointer to a later member of its own, and then one to its node.
 * That later member points to the node too. `info` may be any word, if the layout has changed. */
static bool is_kernel_info(const void *info) {
    const void *const *words = info;
    if (!is_mapped(words)) {
        return false;
    }
    const void *const *member = words[0];
    return member > words + 1 && member < words + MOST_INFO_WORDS && is_mapped(member) &&
           *member == words[1];
}

static void *get_first_output_name(const void *info, char *text, size_t *size) {
    return api->KernelInfo_GetOutputName(info, 0, text, size);
}

static bool succeeded(void *status) {
    api->ReleaseStatus(status);
    return !status;
}

/* Writes at most PART_SIZE bytes, the terminator included, and returns the length. */
static size_t read_part(text_getter *get, const void *info, char *part) {
    size_t size = PART_SIZE;
    if (!succeeded(get(info, part, &size))) {
        /* The runtime does not cut a text that is too long. It gives the size instead. */
        char *whole = size > PART_SIZE ? malloc(size) : NULL;
        part[0] = '\0';
        if (whole && succeeded(get(info, whole, &size))) {
            strncat(part, whole, PART_SIZE - 1);
        }
        free(whole);
    }
    return strlen(part);
}

static ta_scope *begin_node(const struct kernel *kernel) {
    if (kernel_layout == UNCHECKED) {
        kernel_layout = is_kernel_info(kernel->info) ? AS_EXPECTED : DIFFERENT;
    }
    if (kernel_layout != AS_EXPECTED) {
        return NULL;
    }
    char name[2 * PART_SIZE];
    size_t length = read_part(api->KernelInfo_GetNodeName, kernel->info, name);
    if (length == 0) {
        length = read_part(get_first_output_name, kernel->info, name);
    }
    if (has_operator_types) {
        name[length] = ':';
        read_part(api->KernelInfo_GetOperatorType, kernel->info, name + length + 1);
    }
    return ta_scope_begin(name, TA_SCOPE_OP);
}

static void end_node(ta_scope **scope) { ta_scope_end(*scope); }

static void *compute_in_scope(void *status, const struct kernel *kernel, void *context) {
    /* With -fexceptions, the scope ends also when the kernel throws. */
    __attribute__((cleanup(end_node), unused)) ta_scope *scope = begin_node(kernel);
    compute_function *compute = (compute_function *)original_override(&computes, kernel->vtable);
    return compute(status, kernel, context);
}

static const char *find_kernels(const struct ort_api_base *runtime) {
    if (!CAN_FORWARD_COMPUTE) {
        return "they need x86-64";
    }
    /* Runtime 1.N has API version N. Asking it for a later version would print an error. */
    const char *dot = strchr(runtime->GetVersionString(), '.');
    long version = dot ? strtol(dot + 1, NULL, 10) : 0;
    if (version < ORT_VERSION_WITH_NODE_NAMES) {
        return "they need version 1.15 or later";
    }
    has_operator_types = version >= ORT_VERSION_WITH_OPERATOR_TYPES;
    api = runtime->GetApi(has_operator_types ? ORT_VERSION_WITH_OPERATOR_TYPES
                                             : ORT_VERSION_WITH_NODE_NAMES);
    bool found = api && find_overrides(&computes, (const void *)runtime->GetApi,
                                       "N11onnxruntime8OpKernelE", COMPUTE_SLOT);
    return found ? NULL : "the kernels of this build were not found";
}

const char *set_node_scopes(const struct ort_api_base *runtime, bool wanted) {
    static bool are_on;
    const char *problem = wanted && !computes.methods ? find_kernels(runtime) : NULL;
    if (problem) {
        return problem;
    }
    if (wanted != are_on) {
        if (!redirect_overrides(&computes, wanted ? (void *)compute_in_scope : NULL)) {
            /* Failing to restore the vtables is not reported, since it costs only a little time. */
            return wanted ? "the system forbids changing the runtime's vtables" : NULL;
        }
        are_on = wanted;
    }
    return kernel_layout == DIFFERENT ? "the kernels of this build have an unknown layout" : NULL;
}
