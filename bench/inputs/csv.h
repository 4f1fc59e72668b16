/* Splits delimited text into rows, as spreadsheets and scripts write it. */
#ifndef BENCH_INPUTS_CSV_H
#define BENCH_INPUTS_CSV_H

#include <stdbool.h>
#include <stddef.h>

enum { CSV_MAX_COLUMNS = 1024 };

/* A view of the text, without its quotes and the blanks around it. */
typedef struct {
    const char *text;
    size_t length;
} csv_field;

typedef struct {
    size_t line;  /* where the row starts, from 1 */
    size_t count; /* up to the last field that is not empty: 0 for a blank row */
    csv_field fields[CSV_MAX_COLUMNS];
    const char *problem; /* why the row is malformed, or NULL */
} csv_row;

/* A position in the text. Copy it to look ahead. */
typedef struct {
    const char *next;
    size_t line;
    char delimiter;
} csv_cursor;

/* The file as a string to pass to free(), without a byte-order mark and with every line ending as
 * "\n". Of UTF-16, only ASCII is kept. Dies if the file is unreadable, binary or over 1 GiB. */
char *csv_load(const char *path);

/* False at the end of the text. */
bool csv_next_row(csv_cursor *cursor, csv_row *row);

#endif
