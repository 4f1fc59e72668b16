/* The trace format, which docs/trace-format.md describes. Version 1 is a part of version 2, so one
 * reader serves both. The numbers that stand for something in a file may never change. */
#ifndef TRACKING_TRACE_FORMAT_H
#define TRACKING_TRACE_FORMAT_H

#include "tracking/analysis/descriptions.h"

#include <errno.h>

#define TRACE_MAGIC "\x89tensalloc\r\n"

enum {
    TRACE_VERSION = 2,
    MAGIC_BYTES = sizeof TRACE_MAGIC - 1,
    FILE_HEADER_BYTES = MAGIC_BYTES + 4,
    BLOCK_BYTES = 4096,
    SEAL_BYTES = 8,
    MAX_FIELDS = 7,
    MAX_VARINT_BYTES = 10,
    MAX_BYTES_WITHOUT_TEXT = 3 + (1 + MAX_FIELDS) * MAX_VARINT_BYTES,
    MAX_RECORD_BYTES = MAX_BYTES_WITHOUT_TEXT + MAX_NAME_BYTES,
    MAX_SHAPE_BYTES = TA_MAX_RANK * MAX_VARINT_BYTES,
};

/* A record whose type byte has this bit is in the long form: its size comes next. That is what lets
 * a reader skip the fields and the types that it does not know. */
enum { LONG_FORM = 0x80 };

/* A scope in a field is its number plus one, or 0 for none. The fields in brackets are optional:
 * they are written only in the long form, and are 0 where they are left out. */
enum record_type {
    RECORD_NONE = 0,       /* the rest of the block is empty */
    RECORD_RANK = 1,       /* rank */
    RECORD_NAME = 2,       /* text */
    RECORD_LABEL_TEXT = 3, /* text */
    RECORD_DEVICE = 4,     /* kind, ordinal, [type] */
    RECORD_THREAD = 5,     /* id */
    RECORD_OPEN_USER = 6,  /* parent scope, name */
    RECORD_OPEN_OP = 7,    /* parent scope, name */
    RECORD_LABEL = 8,      /* scope, label, text's number */
    RECORD_CLOSE = 9,      /* scope */
    RECORD_INHERIT = 10,   /* device, bytes, [source] */
    RECORD_ALLOCATE = 11,  /* device, bytes, scope, [source] */
    RECORD_FREE = 12,      /* buffer */
    RECORD_REFUSE = 13,    /* device, bytes, scope, [free + 1, capacity, reserved, live] */
    RECORD_STEP = 14,
    RECORD_SAMPLE = 15, /* rss, peak rss, shared, file, held, [left out, repeats] */
    RECORD_STOP = 16,   /* errno */
    RECORD_END = 17,
    RECORD_ROLE = 18,             /* text */
    RECORD_DESCRIPTION_TEXT = 19, /* text */
    RECORD_SHAPE = 20,            /* extents, as shape_encode writes them */
    RECORD_DESCRIBE = 21,         /* buffer, role, name, dtype, shape, [module, from now on] */
    RECORD_RESERVED = 22,         /* device, bytes */
    RECORD_MISS = 23,

    /* A type from here on is always written in the long form. A reader that does not know it stops
     * there if it is below FIRST_SKIPPABLE_RECORD, and otherwise skips it. */
    FIRST_LONG_RECORD,
    FIRST_SKIPPABLE_RECORD = 64,

    RECORD_IMPORTED = FIRST_LONG_RECORD,
    RECORD_LIMIT = 25,     /* blocks in a part, the run's mark */
    RECORD_PART = 26,      /* number */
    RECORD_STATE = 27,     /* bytes */
    RECORD_STATE_END = 28, /* layout, the time of the last timed record, rank + 1 */
    END_OF_UNSKIPPABLE_RECORDS,

    RECORD_CHILDREN = 64,     /* an enum children */
    RECORD_LOADING = 65,      /* 1 from now on, or 0 */
    RECORD_MAPPED_PAGES = 66, /* anonymous, shared */
    RECORD_UNSEEN = 67,       /* text */
    RECORD_RETAINER = 68,     /* name, how, bytes, used bytes */
    RECORD_SEARCH = 69,       /* device, name, line, bytes, found bytes, gave up */
    RECORD_ROLES_COMPLETE = 70,
    RECORD_TYPES,
};

struct record {
    enum record_type type;
    uint64_t fields[MAX_FIELDS];
    uint64_t elapsed; /* nanoseconds since the last timed record */
    const char *text; /* of `fields[0]` bytes */
};

static inline bool record_is_known(enum record_type type) {
    return type < END_OF_UNSKIPPABLE_RECORDS ||
           (type >= FIRST_SKIPPABLE_RECORD && type < RECORD_TYPES);
}

bool record_is_timed(enum record_type type);

/* What became of something that was read. */
enum outcome { TAKEN, INVALID, NO_MEMORY };

static inline unsigned char *put_varint(unsigned char *at, uint64_t value) {
    for (; value >= 0x80; value >>= 7) {
        *at++ = (unsigned char)(value | 0x80);
    }
    *at++ = (unsigned char)value;
    return at;
}

static inline bool get_varint(const unsigned char **at, const unsigned char *end, uint64_t *value) {
    if (LIKELY(*at < end && **at < 0x80)) {
        *value = *(*at)++;
        return true;
    }
    *value = 0;
    for (unsigned shift = 0; *at < end && shift < 64; shift += 7) {
        unsigned char byte = *(*at)++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            return shift < 63 || byte <= 1;
        }
    }
    return false;
}

/* Writes at most MAX_RECORD_BYTES, and returns how many. The type goes last: killed before that,
 * the process leaves no half of a record. */
size_t record_encode(const struct record *record, unsigned char *bytes);
/* Returns the bytes taken; 0 if they hold no whole, well-formed record. It borrows the text. Of a
 * record of an unknown type it gives only the type. */
size_t record_decode(struct record *record, const unsigned char *bytes, size_t size);

/* Writes the text of a RECORD_SHAPE, and returns its length. */
size_t shape_encode(struct shape shape, unsigned char bytes[MAX_SHAPE_BYTES]);
/* Reads it back, into `extents`. The result's are NULL if it is no valid shape. */
struct shape shape_decode(const struct record *record, int64_t extents[TA_MAX_RANK]);

/* ---- Bounded traces ----
 * After its first block, such a trace is cut into parts of equal size, and the file has two places
 * that they take in turn. Offsets count as if every part were kept, except in system calls.
 * `part_bytes` is 0 for a trace without a bound. */

#define MAX_OFFSET ((uint64_t)1 << 62)

/* The errno in the RECORD_STOP of a bounded trace whose state has no room. */
enum { STATE_TOO_LARGE = ENOBUFS };

static inline uint64_t part_start(uint64_t part_bytes, uint64_t part) {
    return BLOCK_BYTES + part * part_bytes;
}

/* The first block counts with part 0. */
static inline uint64_t part_at(uint64_t part_bytes, uint64_t offset) {
    return offset < BLOCK_BYTES ? 0 : (offset - BLOCK_BYTES) / part_bytes;
}

static inline bool is_part_start(uint64_t part_bytes, uint64_t offset) {
    return part_bytes > 0 && offset == part_start(part_bytes, part_at(part_bytes, offset));
}

static inline uint64_t offset_in_file(uint64_t part_bytes, uint64_t offset) {
    return part_bytes == 0 ? offset : offset - part_at(part_bytes, offset) / 2 * 2 * part_bytes;
}

/* CRC-32 as in zlib, continued from one block to the next. */
struct checksum {
    uint32_t value;
    uint32_t tables[8][256]; /* the remainder of a byte that is followed by 0 to 7 zeros */
};

void checksum_init(struct checksum *checksum);
/* Adds a block's records, and returns its seal as it lies in the file. */
uint64_t checksum_seal(struct checksum *checksum, const unsigned char *records, size_t size);

#endif
