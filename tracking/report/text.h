/* Building text. A name may hold any bytes, so it goes in only through text_name,
 * text_json_string or text_csv_field, which keep it from being taken for anything but text. */
#ifndef TRACKING_REPORT_TEXT_H
#define TRACKING_REPORT_TEXT_H

#include "alloc/compiler.h"

#include <stdbool.h>
#include <tensalloc/size.h>

/* Zero is an empty text that grows as needed. After a failure, further writes do nothing. */
struct text {
    char *bytes;
    size_t length;
    size_t capacity;
    bool fixed;
    bool failed;
};

/* A text in the caller's buffer, which stops when that is full. */
struct text text_in(char *buffer, size_t size);
/* The string of a growing text, for free(); NULL if memory ran out. */
char *text_finish(struct text *text);

void text_printf(struct text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* In quotes. Bytes that are not UTF-8 become U+FFFD. */
void text_json_string(struct text *text, const char *string);

/* The same for CSV. A text that a spreadsheet would run as a formula gets an apostrophe first. */
void text_csv_field(struct text *text, const char *string);

/* For a terminal: control characters and bytes that are not UTF-8 become escapes, and a name wider
 * than `columns`, which is 8 or more, loses its middle. Returns the columns taken. */
size_t text_name(struct text *text, const char *name, size_t columns);
size_t name_columns(const char *name);

/* As ta_format_size, but from 1 GiB up it has four digits, so that two peaks can be compared. */
ta_size_text report_size(size_t bytes);

/* An op's name without the prefix that PyTorch's autograd engine puts before a backward node's. */
const char *without_engine(const char *op);

#endif
