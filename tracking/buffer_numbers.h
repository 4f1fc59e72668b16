/* Each active profile has its own number for a live buffer, but a producer's record has room for
 * one. While one profile runs alone, that is the number. From when a second joins until the last
 * ends, it is the index of a row, in which each profile has a column.
 *
 * All of this needs the profiler's lock. */
#ifndef TRACKING_BUFFER_NUMBERS_H
#define TRACKING_BUFFER_NUMBERS_H

#include "alloc/wrappers/buffer_map.h"
#include "tracking/analysis/array.h"

enum { MAX_ACTIVE_PROFILES = 4 };

struct number_row {
    size_t columns[MAX_ACTIVE_PROFILES];
};

/* NULL while the records hold the numbers themselves. */
extern struct number_row *number_rows;

static inline size_t buffer_number(const struct buffer *buffer, size_t column) {
    return UNLIKELY(number_rows) ? number_rows[buffer->number].columns[column] : buffer->number;
}

static inline void buffer_set_number(struct buffer *buffer, size_t column, size_t number) {
    *(UNLIKELY(number_rows) ? &number_rows[buffer->number].columns[column] : &buffer->number) =
        number;
}

/* Begins to use rows, with room for `count`. Each record must then be given to number_rows_move_in
 * before anything else here is called. False, with nothing changed, if there is no memory. */
bool number_rows_begin(size_t count);
void number_rows_move_in(struct buffer *buffer, size_t column);
void number_rows_end(void);

/* For a record that is made or dropped while there are rows. False if there is no memory. */
bool number_rows_add(struct buffer *buffer);
void number_rows_remove(const struct buffer *buffer);

#endif
