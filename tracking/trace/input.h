/* A trace's file as a sequence of records, read once from start to end. A writer in another process
 * may be at work on it meanwhile. */
#ifndef TRACKING_TRACE_INPUT_H
#define TRACKING_TRACE_INPUT_H

#include "tracking/trace/format.h"

#include <tensalloc/error.h>

/* Why there are no more records. */
enum input_end {
    INPUT_GOES_ON,
    INPUT_UNFINISHED, /* as a writer leaves it that is killed, or still at work */
    INPUT_CUT,
    INPUT_DAMAGED,
    INPUT_UNREADABLE,  /* `failure` has the errno */
    INPUT_OVERWRITTEN, /* it no longer has the records that it gave before it was resumed */
    INPUT_OVERTAKEN,   /* the writer of a bounded trace has put a later part in this one's place */
};

struct block {
    size_t size; /* as read */
    unsigned char bytes[BLOCK_BYTES];
};

struct input {
    int descriptor;     /* -1 while it is closed */
    bool is_stream;     /* such as a pipe, which cannot be read twice */
    enum input_end end; /* what follows the records of this block */
    int failure;
    uint64_t horizon; /* no block is entered at this offset or past it */

    uint64_t part_bytes; /* 0 unless it is known to be bounded */
    uint64_t mark;

    uint64_t block_offset;
    bool is_sealed;
    size_t at;
    size_t last;  /* where the record that was given last begins */
    size_t limit; /* of its records */
    uint32_t checksum_before;
    struct checksum checksum;
    struct block block;
};

/* Refuses a file that is no trace of a version that we know. */
ta_error input_open(struct input *input, const char *path);
void input_close(struct input *input);
/* Opens a closed input again, to go on after its last record as far as the file reaches now. It
 * reads nothing before `block_offset`. If it fails, there are no records and `end` says why. */
void input_resume(struct input *input, const char *path);

/* The record's text lasts until the next call. False at the end. */
bool input_next(struct input *input, struct record *record);
/* Makes the record that was given last the next one again. */
static inline void input_put_back(struct input *input) { input->at = input->last; }

/* Takes the RECORD_LIMIT that was given last. False if it is invalid there. */
bool input_set_limit(struct input *input, const struct record *record);
/* The parts that a bounded trace has now, which may be one and the same. False if it has none. */
bool input_find_parts(const struct input *input, uint64_t *older, uint64_t *newer);
/* Goes on from the start of a part. */
void input_enter_part(struct input *input, uint64_t part);

/* In the file. */
static inline uint64_t input_position(const struct input *input) {
    return offset_in_file(input->part_bytes, input->block_offset) + input->at;
}

#endif
