/* The texts of labels, which adapters keep by address for as long as they like. */
#ifndef PYTHON_NATIVE_TEXT_H
#define PYTHON_NATIVE_TEXT_H

#include "native.h"

/* A profile cuts its labels at this many bytes too. */
enum { LONGEST_TEXT = 1024 };

/* UTF-8 that is being put together. Start one with a size of 0. */
struct text {
    size_t size;
    char bytes[LONGEST_TEXT];
};

/* None of these needs the GIL, takes a lock or calls malloc. What does not fit is dropped. */

void append_bytes(struct text *text, const char *bytes, size_t size);
void append_number(struct text *text, int number);
/* Appends the str from index `start` on. A lone surrogate is written as its Python escape. */
void append_str(struct text *text, PyObject *str, Py_ssize_t start);

/* A C string that is never freed, and is shared between equal texts. It is "(other)" once 64 MiB
 * are in use, or if the system has no memory left. */
const char *lasting_text(const struct text *text);

#endif
