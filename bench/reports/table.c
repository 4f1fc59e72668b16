#include "reports/table.h"

#include "support.h"

#include <stdlib.h>

void table_add(table *grid, alignment align, char *text) {
    grid->entries = resized_array(grid->entries, grid->count + 1, sizeof(table_entry));
    grid->entries[grid->count++] = (table_entry){text, grid->next_column++, align};
}

void table_end_row(table *grid) { grid->next_column = 0; }

void table_flush(table *grid) {
    size_t *widths = zeroed_array(grid->count, sizeof *widths);
    for (size_t i = 0; i < grid->count; i++) {
        const table_entry *entry = &grid->entries[i];
        if (entry->alignment != ALIGN_NOTE && text_width(entry->text) > widths[entry->column]) {
            widths[entry->column] = text_width(entry->text);
        }
    }
    size_t owed = 0; /* spaces are printed only before text, so that no line ends in them */
    for (size_t i = 0; i < grid->count; i++) {
        const table_entry *entry = &grid->entries[i];
        size_t width = widths[entry->column];
        size_t slack = entry->alignment == ALIGN_NOTE ? 0 : width - text_width(entry->text);
        owed += entry->alignment == ALIGN_BESIDE ? width > 0 : 2;
        owed += entry->alignment == ALIGN_LEFT ? 0 : slack;
        if (*entry->text) {
            printf("%*s", (int)owed, "");
            print_text(stdout, entry->text);
            owed = 0;
        }
        owed += entry->alignment == ALIGN_LEFT ? slack : 0;
        if (i + 1 == grid->count || grid->entries[i + 1].column == 0) {
            putchar('\n');
            owed = 0;
        }
        free(entry->text);
    }
    free(widths);
    free(grid->entries);
    *grid = (table){0};
    fflush(stdout);
}
