#include "alloc/hooks.h"

static const struct op_hooks *ops;
static gpu_address_hook find_gpu_address;

void hooks_install_ops(const struct op_hooks *hooks) { ops = hooks; }

void hooks_install_gpu_address(gpu_address_hook hook) { find_gpu_address = hook; }

void *hook_begin_op(const char *name) { return ops ? ops->begin(name) : NULL; }

void hook_end_op(void *op) {
    if (ops) {
        ops->end(op);
    }
}

size_t hook_describe_op(char *name, size_t size) {
    if (size > 0) {
        name[0] = '\0';
    }
    return ops ? ops->describe(name, size) : 0;
}

ta_error hook_find_gpu_address(int device, char address[PCI_ADDRESS_SIZE]) {
    if (!find_gpu_address) {
        return ta_set_error(TA_ERROR_NO_GPU, "no GPU %d: this tensalloc was built without cuda.h",
                            device);
    }
    return find_gpu_address(device, address);
}
