/* This thread's Python stack, read without the GIL.
 *
 * An op or its caller may hold a lock that another Python thread waits for while that thread has
 * the GIL, so nothing inside an allocation may take the GIL. Nor is there a need: only a thread
 * itself changes its chain of frames, and a frame keeps its code, which is immutable, alive.
 *
 * Apart from find_frame_layout, these functions take no lock, allocate nothing and run no Python.
 * So they may be called wherever the interpreter or an extension can call malloc. */
#ifndef TENSALLOC_STACK_H
#define TENSALLOC_STACK_H

#include "native.h"

/* A running call of Python code. Frames that have not reached their first line, and those that the
 * interpreter makes for itself, are left out. What is read from one is valid while it runs. */
struct frame;

/* Compares the table of this interpreter's frame layout with the public API, at import. A layout
 * that disagrees is no error: innermost_frame then always gives NULL. Returns -1 if an exception
 * such as Ctrl-C interrupts the check. */
int find_frame_layout(void);

/* Returns NULL if the thread is running no Python, if Python is finalising, or if the layout failed
 * its check. Call it only with the GIL; search_stack is for use without. */
const struct frame *innermost_frame(void);

/* Returns search(innermost_frame()), and keeps Python from finalising until `search` has returned.
 * Once another thread is about to finalise Python, it returns NULL without calling `search`. */
const char *search_stack(const char *(*search)(const struct frame *innermost));

/* NULL after the outermost. */
const struct frame *caller_of(const struct frame *frame);

/* As caller_of, but it may pass over calls in the same file as `frame`. */
const struct frame *caller_in_other_file(const struct frame *frame);

/* The first call of `code` from `frame` outwards. NULL if there is none, or if `frame` is NULL. */
const struct frame *find_call(const struct frame *frame, const PyObject *code);

/* Borrowed. The code must have an argument, which it never rebinds. */
PyObject *first_argument_of(const struct frame *frame);

/* A borrowed str. Without the GIL, use only PyUnicode_GetLength and PyUnicode_ReadChar on it. */
PyObject *file_of(const struct frame *frame);

/* This takes time in proportion to the length of the code. */
int line_of(const struct frame *frame);

/* Hashes of all that file_of and line_of depend on, in constant time. They are made from contents
 * and not from addresses, so code that takes the address of dead code does not take its keys. */
uint64_t file_key(const struct frame *frame);
uint64_t line_key(const struct frame *frame);

/* Adds `value` to a hash. The high bits of the result are the best. */
static inline uint64_t mix(uint64_t key, uint64_t value) {
    return ((key >> 32 | key << 32) ^ value) * 0x9e3779b97f4a7c15;
}

#endif
