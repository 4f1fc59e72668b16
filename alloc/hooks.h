/* The only calls that go from alloc/ up to the layers that are built on it.
 *
 * Each layer installs its hooks from a constructor, as the library loads. Until then, and in a
 * build without that layer, the calls give the empty answers stated below. Make them with no lock
 * held. */
#ifndef ALLOC_HOOKS_H
#define ALLOC_HOOKS_H

#include <stddef.h>
#include <tensalloc/error.h>

/* ---- Ops, answered by tracking/ ---- */

/* Opens a scope for an op, and returns what hook_end_op takes. That may be NULL. */
void *hook_begin_op(const char *name);
void hook_end_op(void *op);

/* Writes the name that would hold a buffer allocated now on this thread, cut to fit: "" outside any
 * scope. Returns the step under way, counted from 1, or 0 if no profile is active. */
size_t hook_describe_op(char *name, size_t size);

struct op_hooks {
    void *(*begin)(const char *name);
    void (*end)(void *op);
    size_t (*describe)(char *name, size_t size);
};

/* `hooks` must last as long as the process. */
void hooks_install_ops(const struct op_hooks *hooks);

/* ---- GPUs, answered by gpu/ ---- */

enum { PCI_ADDRESS_SIZE = 32 };

/* Writes where a GPU is on the PCI bus. Fails with TA_ERROR_NO_GPU in a build without gpu/. */
ta_error hook_find_gpu_address(int device, char address[PCI_ADDRESS_SIZE]);

typedef ta_error (*gpu_address_hook)(int device, char address[PCI_ADDRESS_SIZE]);

void hooks_install_gpu_address(gpu_address_hook hook);

#endif
