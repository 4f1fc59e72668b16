/* Runs C code before each call of one Python function. The function object stays the same, and
 * only the C function through which CPython enters it is replaced. So tracebacks do not change, and
 * torch.compile has nothing to trace. All of this needs the GIL. */
#ifndef PYTHON_NATIVE_CALL_HOOK_H
#define PYTHON_NATIVE_CALL_HOOK_H

#include "native.h"

/* From now on, each call of `function` first calls `before` with its first argument. `before` must
 * not raise. There is one hook at a time, so this removes any earlier one. Returns false if
 * `function` is not written in Python, or is not laid out as expected.
 *
 * Python 3.11 skips the hook when Python code calls the function by name without * or **. */
bool hook_calls(PyObject *function, void (*before)(PyObject *first_argument));

/* Does nothing if there is no hook. */
void unhook_calls(void);

#endif
