#include "inputs/csv.h"

#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_utf16(const char *text, size_t length) {
    return length >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0);
}

static void check_length(const char *path, size_t length) {
    if (length > GIB) {
        die("%s: larger than the limit of 1 GiB", path);
    }
}

static void check_text(const char *path, const char *text, size_t length) {
    if (memchr(text, '\0', length)) {
        die("%s: not a text file; save the buffer list as uncompressed CSV", path);
    }
}

/* Reads to the end rather than trusting the size, so that a pipe works too. */
static char *read_all(const char *path, size_t *length) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        die("%s: %s", path, strerror(errno));
    }
    struct stat about;
    size_t expected =
        fstat(file, &about) == 0 && S_ISREG(about.st_mode) ? (size_t)about.st_size : 0;
    check_length(path, expected);
    char *text = NULL;
    size_t capacity = 0;
    for (*length = 0;;) {
        if (*length == capacity) {
            /* The first piece is small, so that a large binary file is refused unread. */
            bool rest_known = capacity > 0 && capacity <= expected;
            capacity = rest_known ? expected + 1 : capacity + capacity / 2 + 64 * KIB;
            text = resized_array(text, capacity + 1, 1);
        }
        ssize_t got = read(file, text + *length, capacity - *length);
        if (got < 0) {
            die("%s: %s", path, strerror(errno));
        }
        if (got == 0) {
            close(file);
            return text;
        }
        *length += (size_t)got;
        check_length(path, *length);
        if (!is_utf16(text, *length)) {
            check_text(path, text + *length - got, (size_t)got);
        }
    }
}

static size_t narrow_utf16(char *text, size_t length, bool big_endian) {
    size_t kept = 0;
    for (size_t i = 2; i + 1 < length; i += 2) {
        char low = text[i + big_endian];
        bool ascii = text[i + !big_endian] == 0 && (unsigned char)low < 0x80;
        text[kept++] = (char)(ascii ? low : '?');
    }
    return kept;
}

char *csv_load(const char *path) {
    size_t length = 0;
    char *text = read_all(path, &length);
    text[length] = '\0';
    if (is_utf16(text, length)) {
        length = narrow_utf16(text, length, text[0] == '\xfe');
        text[length] = '\0';
        check_text(path, text, length);
    }
    char *out = text;
    bool marked = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0;
    for (const char *in = text + (marked ? 3 : 0); *in; in++) {
        if (in[0] != '\r') {
            *out++ = *in;
        } else if (in[1] != '\n') {
            *out++ = '\n';
        }
    }
    *out = '\0';
    return text;
}

static size_t blank_at(const char *text) {
    if (*text == ' ' || *text == '\t') {
        return 1;
    }
    return strncmp(text, "\xc2\xa0", 2) == 0 ? 2 : 0;
}

static void skip_blanks(csv_cursor *cursor) {
    while (*cursor->next != cursor->delimiter && blank_at(cursor->next)) {
        cursor->next += blank_at(cursor->next);
    }
}

static csv_field trimmed(const char *start, const char *end) {
    while (start < end && blank_at(start)) {
        start += blank_at(start);
    }
    const char *last = start;
    for (const char *at = start; at < end;) {
        size_t blank = blank_at(at);
        at += blank ? blank : 1;
        last = blank ? last : at;
    }
    return (csv_field){start, (size_t)(last - start)};
}

static bool at_field_end(const csv_cursor *cursor) {
    return *cursor->next == cursor->delimiter || *cursor->next == '\n' || *cursor->next == '\0';
}

static csv_field plain_field(csv_cursor *cursor) {
    const char *start = cursor->next;
    while (!at_field_end(cursor)) {
        cursor->next++;
    }
    return trimmed(start, cursor->next);
}

static csv_field quoted_field(csv_cursor *cursor, csv_row *row) {
    const char *start = cursor->next + 1;
    const char *end = start;
    size_t line = cursor->line;
    for (; end[0] != '"' || end[1] == '"'; end += *end == '"' ? 2 : 1) {
        if (*end == '\0') {
            row->problem = "a quote is never closed";
            return plain_field(cursor);
        }
        line += *end == '\n';
    }
    cursor->line = line;
    cursor->next = end + 1;
    if (plain_field(cursor).length > 0) {
        row->problem = "text follows a closing quote";
    }
    return trimmed(start, end);
}

bool csv_next_row(csv_cursor *cursor, csv_row *row) {
    if (*cursor->next == '\0') {
        return false;
    }
    row->line = cursor->line;
    row->count = 0;
    row->problem = NULL;
    for (size_t column = 0;; column++) {
        skip_blanks(cursor);
        csv_field field = *cursor->next == '"' ? quoted_field(cursor, row) : plain_field(cursor);
        if (column < CSV_MAX_COLUMNS) {
            row->fields[column] = field;
            row->count = field.length ? column + 1 : row->count;
        } else if (field.length) {
            row->problem = "more columns than the limit of 1,024";
        }
        if (*cursor->next != cursor->delimiter) {
            break;
        }
        cursor->next++;
    }
    if (*cursor->next == '\n') {
        cursor->next++;
        cursor->line++;
    }
    return true;
}
