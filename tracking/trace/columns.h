/* The coding of a trace's state: rows of numbers, each stored as its difference from the number
 * above it. docs/trace-format.md has the bytes.
 *
 * The same calls write and read, so that the two cannot come to differ. Writing allocates nothing.
 * After a failure in reading, every number is 0. */
#ifndef TRACKING_TRACE_COLUMNS_H
#define TRACKING_TRACE_COLUMNS_H

#include "tracking/trace/output.h"

enum {
    MAX_COLUMNS = 96,
    MAX_REPEATS = 127,
    STATE_PIECE_BYTES = 1012, /* four records of this much fill a block */
};

struct columns {
    bool is_reading;
    size_t column;
    uint64_t above[MAX_COLUMNS];
    unsigned repeats; /* of the numbers above, which are yet to be written or given */

    const unsigned char *at; /* what is left to read */
    const unsigned char *end;
    enum outcome outcome;

    struct output *output;
    size_t size; /* of all that was to be written */
    size_t room; /* what passes this is only counted */
    size_t used;
    unsigned char piece[STATE_PIECE_BYTES + 2 + MAX_VARINT_BYTES];
};

void columns_put(struct columns *columns, uint64_t value);
/* A number above `most` is invalid. */
uint64_t columns_get(struct columns *columns, uint64_t most);

/* Writes or reads a text, as the last of its row. What is read borrows the bytes. */
void columns_text(struct columns *columns, struct name_key *text);
/* Writes what is pending, or checks that nothing is left to read. */
void columns_finish(struct columns *columns);

static inline void next_row(struct columns *columns) { columns->column = 0; }
static inline bool is_sound(const struct columns *columns) { return columns->outcome == TAKEN; }

/* These two return whether all is still well. The first failure is the one that is kept. */
static inline bool require(struct columns *columns, bool is_valid) {
    columns->outcome = is_sound(columns) && !is_valid ? INVALID : columns->outcome;
    return is_sound(columns);
}

static inline bool require_memory(struct columns *columns, bool has_memory) {
    columns->outcome = is_sound(columns) && !has_memory ? NO_MEMORY : columns->outcome;
    return is_sound(columns);
}

/* Writes `place`, or reads into it. */
#define AT_MOST(columns, place, most)                                                              \
    ((columns)->is_reading ? (void)((place) = columns_get(columns, most))                          \
                           : columns_put(columns, place))
#define NUMBER(columns, place) AT_MOST(columns, place, UINT64_MAX)
#define FLAG(columns, place) AT_MOST(columns, place, 1)
/* For an id in a struct names. */
#define ID(columns, place, table) AT_MOST(columns, place, (table).count - 1)
/* For a count of things that happened, which must stay far from overflow. */
#define TALLY(columns, place) AT_MOST(columns, place, (uint64_t)1 << 60)

#endif
