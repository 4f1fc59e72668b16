/* What the controller needs everywhere: exits, memory and text. These functions may call malloc,
 * which in a worker may be the allocator under test, so a running job uses only the macros. */
#ifndef BENCH_SUPPORT_H
#define BENCH_SUPPORT_H

#include <stddef.h>
#include <stdio.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum { EXIT_MEASUREMENT_FAILED = 1, EXIT_BAD_INPUT = 2 };

/* Prints one line on standard error and exits with EXIT_BAD_INPUT. */
__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);

/* These die rather than return NULL. Pass their results to free(). */
__attribute__((returns_nonnull)) void *zeroed_array(size_t count, size_t size);
__attribute__((returns_nonnull)) void *resized_array(void *array, size_t count, size_t size);
__attribute__((returns_nonnull, format(printf, 1, 2))) char *formatted(const char *format, ...);

/* The length of the well-formed UTF-8 character at `text`, or 0 if there is none. */
size_t utf8_length(const char *text);

/* Writes text from outside with '?' for each control character and malformed byte. */
void print_text(FILE *out, const char *text);

/* The characters that print_text writes. */
size_t text_width(const char *text);

#endif
