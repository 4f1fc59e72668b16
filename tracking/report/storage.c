/* The arrays of a report, which are all freed together. */
#include "tracking/report/report.h"

#include <stdlib.h>

struct piece {
    struct piece *next;
    max_align_t items[];
};

void *report_array(struct report *report, size_t count, size_t item_size) {
    struct piece *piece = report->failed ? NULL : calloc(1, sizeof *piece + count * item_size);
    if (!piece) {
        report->failed = true;
        return NULL;
    }
    piece->next = report->pieces;
    report->pieces = piece;
    return piece->items;
}

void report_destroy(struct report *report) {
    for (struct piece *piece = report->pieces, *next; piece; piece = next) {
        next = piece->next;
        free(piece);
    }
    report->pieces = NULL;
}
