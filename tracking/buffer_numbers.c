#include "tracking/buffer_numbers.h"

#include <stdlib.h>

struct number_row *number_rows;
static size_t row_capacity;
static struct numbers indexes;

static bool reserve(size_t count) {
    return ARRAY_RESERVE(indexes.spare, indexes.capacity, count) &&
           ARRAY_RESERVE(number_rows, row_capacity, count);
}

bool number_rows_begin(size_t count) {
    assert(!number_rows);
    return reserve(count + 1);
}

void number_rows_move_in(struct buffer *buffer, size_t column) {
    size_t index = numbers_take(&indexes);
    assert(index < row_capacity);
    number_rows[index].columns[column] = buffer->number;
    buffer->number = index;
}

void number_rows_end(void) {
    free(number_rows);
    free(indexes.spare);
    number_rows = NULL;
    row_capacity = 0;
    indexes = (struct numbers){0};
}

bool number_rows_add(struct buffer *buffer) {
    if (!reserve(indexes.count + 1)) {
        return false;
    }
    buffer->number = numbers_take(&indexes);
    return true;
}

void number_rows_remove(const struct buffer *buffer) {
    numbers_give_back(&indexes, buffer->number);
}
