/* CPython's co_linetable, which maps a code object's instructions to lines. */
#ifndef PYTHON_NATIVE_LINE_TABLE_H
#define PYTHON_NATIVE_LINE_TABLE_H

#include <stddef.h>
#include <stdint.h>

/* Each returns how many lines after the code's first line an instruction is, which may be negative.
 * `index` counts units of two bytes. An instruction without a line gets that of the one before it.
 * A program can supply any bytes as a table, so neither reads past `size`. */
int line_offset_in_3_10(const uint8_t *table, size_t size, size_t index);
int line_offset_since_3_11(const uint8_t *table, size_t size, size_t index);

#endif
