#include "tracking/trace/format.h"

#include "alloc/compiler.h"

#include <assert.h>
#include <endian.h>
#include <stdatomic.h>
#include <string.h>

/* What follows a record's fields: `fields[0]` bytes, of which a text has none that is zero. */
enum tail { NO_TAIL, TEXT_TAIL, BINARY_TAIL };

static const struct layout {
    unsigned char fields;
    unsigned char optional_fields;
    bool timed;
    enum tail tail;
} layouts[RECORD_TYPES] = {
    [RECORD_RANK] = {.fields = 1},
    [RECORD_NAME] = {.fields = 1, .tail = TEXT_TAIL},
    [RECORD_LABEL_TEXT] = {.fields = 1, .tail = TEXT_TAIL},
    [RECORD_DEVICE] = {.fields = 2, .optional_fields = 1},
    [RECORD_THREAD] = {.fields = 1},
    [RECORD_OPEN_USER] = {.fields = 2, .timed = true},
    [RECORD_OPEN_OP] = {.fields = 2, .timed = true},
    [RECORD_LABEL] = {.fields = 3},
    [RECORD_CLOSE] = {.fields = 1, .timed = true},
    [RECORD_INHERIT] = {.fields = 2, .optional_fields = 1},
    [RECORD_ALLOCATE] = {.fields = 3, .optional_fields = 1, .timed = true},
    [RECORD_FREE] = {.fields = 1, .timed = true},
    [RECORD_REFUSE] = {.fields = 3, .optional_fields = 4, .timed = true},
    [RECORD_STEP] = {.timed = true},
    [RECORD_SAMPLE] = {.fields = 5, .optional_fields = 2, .timed = true},
    [RECORD_STOP] = {.fields = 1},
    [RECORD_END] = {.timed = true},
    [RECORD_ROLE] = {.fields = 1, .tail = TEXT_TAIL},
    [RECORD_DESCRIPTION_TEXT] = {.fields = 1, .tail = TEXT_TAIL},
    [RECORD_SHAPE] = {.fields = 1, .tail = BINARY_TAIL},
    [RECORD_DESCRIBE] = {.fields = 5, .optional_fields = 2},
    [RECORD_RESERVED] = {.fields = 2, .timed = true},
    [RECORD_MISS] = {0},
    [RECORD_IMPORTED] = {0},
    [RECORD_LIMIT] = {.fields = 2},
    [RECORD_PART] = {.fields = 1},
    [RECORD_STATE] = {.fields = 1, .tail = BINARY_TAIL},
    [RECORD_STATE_END] = {.fields = 3},
    [RECORD_ROLES_COMPLETE] = {0},
    [RECORD_CHILDREN] = {.fields = 1},
    [RECORD_LOADING] = {.fields = 1},
    [RECORD_MAPPED_PAGES] = {.fields = 2},
    [RECORD_UNSEEN] = {.fields = 1, .tail = TEXT_TAIL},
    [RECORD_RETAINER] = {.fields = 4, .tail = TEXT_TAIL},
    [RECORD_SEARCH] = {.fields = 6},
};

_Static_assert(MAX_NAME_BYTES - MAX_SHAPE_BYTES >= 0, "a shape must fit where a text does");

bool record_is_timed(enum record_type type) { return layouts[type].timed; }

/* ---- Writing ---- */

size_t record_encode(const struct record *record, unsigned char *bytes) {
    assert(record->type > RECORD_NONE && record_is_known(record->type));
    const struct layout *layout = &layouts[record->type];
    size_t count = layout->fields + layout->optional_fields;
    while (count > layout->fields && record->fields[count - 1] == 0) {
        count--;
    }
    bool is_long = count > layout->fields || record->type >= FIRST_LONG_RECORD;
    unsigned char *body = bytes + 1 + is_long;
    unsigned char *at = layout->timed ? put_varint(body, record->elapsed) : body;
    for (size_t i = 0; i < count; i++) {
        at = put_varint(at, record->fields[i]);
    }
    if (layout->tail != NO_TAIL) {
        assert(record->fields[0] <= MAX_NAME_BYTES);
        at = mempcpy(at, record->text, record->fields[0]);
    }
    if (is_long) {
        size_t size = (size_t)(at - body);
        if (size >= 0x80) {
            /* Only a text is this long, and its size takes a second byte. */
            memmove(body + 1, body, size);
            at++;
        }
        put_varint(bytes + 1, size);
    }
    /* A follower on another core must not see the type before the rest. */
    atomic_thread_fence(memory_order_release);
    bytes[0] = (unsigned char)(record->type | (is_long ? LONG_FORM : 0));
    return (size_t)(at - bytes);
}

size_t shape_encode(struct shape shape, unsigned char bytes[MAX_SHAPE_BYTES]) {
    assert(shape.rank <= TA_MAX_RANK);
    unsigned char *at = bytes;
    for (size_t i = 0; i < shape.rank; i++) {
        at = put_varint(at, (uint64_t)shape.extents[i]);
    }
    return (size_t)(at - bytes);
}

/* ---- Reading. Nothing in the bytes is trusted. ---- */

/* Reads what both forms have: the time, the fields that are not optional, and the tail. */
static ALWAYS_INLINE bool get_body(struct record *record, const unsigned char **at,
                                   const unsigned char *end) {
    const struct layout *layout = &layouts[record->type];
    bool whole = !layout->timed || get_varint(at, end, &record->elapsed);
    for (size_t i = 0; whole && i < layout->fields; i++) {
        whole = get_varint(at, end, &record->fields[i]);
    }
    if (whole && layout->tail != NO_TAIL) {
        uint64_t length = record->fields[0];
        if (length > MAX_NAME_BYTES || length > (size_t)(end - *at) ||
            (layout->tail == TEXT_TAIL && memchr(*at, 0, length))) {
            return false;
        }
        record->text = (const char *)*at;
        *at += length;
    }
    return whole;
}

/* Reads as much of a long record as this release knows. `end` is the end of the record. */
static bool get_long_body(struct record *record, const unsigned char *at,
                          const unsigned char *end) {
    if (!record_is_known(record->type)) {
        return true;
    }
    const struct layout *layout = &layouts[record->type];
    bool whole = get_body(record, &at, end);
    for (size_t i = 0; whole && at < end && i < layout->optional_fields; i++) {
        whole = get_varint(&at, end, &record->fields[layout->fields + i]);
    }
    return whole;
}

size_t record_decode(struct record *record, const unsigned char *bytes, size_t size) {
    if (size == 0 || (bytes[0] & ~LONG_FORM) == RECORD_NONE) {
        return 0;
    }
    const unsigned char *at = bytes + 1;
    const unsigned char *end = bytes + size;
    *record = (struct record){.type = bytes[0] & ~LONG_FORM};
    if (!(bytes[0] & LONG_FORM)) {
        return record->type < FIRST_LONG_RECORD && get_body(record, &at, end) ? (size_t)(at - bytes)
                                                                              : 0;
    }
    uint64_t body_size = 0;
    bool whole = get_varint(&at, end, &body_size) && body_size <= (size_t)(end - at) &&
                 get_long_body(record, at, at + body_size);
    return whole ? (size_t)(at - bytes) + body_size : 0;
}

struct shape shape_decode(const struct record *record, int64_t extents[TA_MAX_RANK]) {
    const unsigned char *at = (const unsigned char *)record->text;
    const unsigned char *end = at + record->fields[0];
    size_t rank = 0;
    for (uint64_t extent = 0; at < end; extents[rank++] = (int64_t)extent) {
        if (rank == TA_MAX_RANK || !get_varint(&at, end, &extent) || extent > INT64_MAX) {
            return (struct shape){0};
        }
    }
    return (struct shape){extents, rank};
}

/* ---- Checksums ---- */

static uint32_t add_byte(const struct checksum *checksum, uint32_t remainder, unsigned char byte) {
    return remainder >> 8 ^ checksum->tables[0][(remainder ^ byte) & 0xff];
}

void checksum_init(struct checksum *checksum) {
    checksum->value = 0;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int bit = 0; bit < 8; bit++) {
            remainder = remainder >> 1 ^ (remainder & 1 ? 0xedb88320 : 0);
        }
        checksum->tables[0][byte] = remainder;
    }
    for (size_t zeros = 1; zeros < 8; zeros++) {
        for (size_t byte = 0; byte < 256; byte++) {
            checksum->tables[zeros][byte] =
                add_byte(checksum, checksum->tables[zeros - 1][byte], 0);
        }
    }
}

uint64_t checksum_seal(struct checksum *checksum, const unsigned char *records, size_t size) {
    uint32_t remainder = ~checksum->value;
    size_t done = 0;
    /* Eight bytes at a time, so that no lookup waits for the one before it. */
    for (uint64_t word; size - done >= sizeof word; done += sizeof word) {
        memcpy(&word, records + done, sizeof word);
        word = le64toh(word) ^ remainder;
        remainder = 0;
#pragma GCC unroll 8
        for (size_t i = 0; i < sizeof word; i++) {
            remainder ^= checksum->tables[7 - i][word >> 8 * i & 0xff];
        }
    }
    for (; done < size; done++) {
        remainder = add_byte(checksum, remainder, records[done]);
    }
    checksum->value = ~remainder;
    return htole64((uint64_t)checksum->value << 32 | size);
}
