/* Columns of text, each as wide as its widest entry. */
#ifndef BENCH_REPORTS_TABLE_H
#define BENCH_REPORTS_TABLE_H

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    ALIGN_LEFT,
    ALIGN_RIGHT,
    ALIGN_BESIDE, /* to the right, and one space from the entry before, which it qualifies */
    ALIGN_NOTE,   /* ends its row, and widens no column */
} alignment;

typedef struct {
    char *text;
    size_t column;
    alignment alignment;
} table_entry;

/* Start from {0}. */
typedef struct {
    table_entry *entries;
    size_t count;
    size_t next_column;
} table;

/* Appends to the current row, and takes over `text`, which is from malloc. */
void table_add(table *grid, alignment align, char *text);

void table_end_row(table *grid);

/* Prints to standard output, and frees the entries. */
void table_flush(table *grid);

#endif
