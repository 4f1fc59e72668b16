#include "inputs/buffer_list.h"

#include "inputs/csv.h"
#include "inputs/profile_trace.h"
#include "support.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { LOWER, UPPER, SIZE, COLUMNS };
static const char *const column_names[COLUMNS] = {"lower", "upper", "size"};

enum { MAX_LINES_ABOVE_HEADER = 100, MAX_SHOWN_OF_FIELD = 40 };

typedef struct {
    const char *path;
    csv_cursor cursor;
    csv_row row;
    size_t header_width;
    size_t position[COLUMNS];
} reader;

/* Returns how many of the columns the current row names, and which one it lacks or repeats. */
static size_t match_header(reader *in, const char **absent, const char **repeated) {
    size_t matched = 0;
    for (size_t column = 0; column < COLUMNS; column++) {
        const char *name = column_names[column];
        size_t matches = 0;
        for (size_t i = 0; i < in->row.count; i++) {
            csv_field field = in->row.fields[i];
            if (field.length == strlen(name) && strncasecmp(field.text, name, field.length) == 0) {
                in->position[column] = i;
                matches++;
            }
        }
        *absent = matches == 0 ? name : *absent;
        *repeated = matches > 1 ? name : *repeated;
        matched += matches > 0;
    }
    return matched;
}

/* The header is the first line that names every column, and its delimiter is the file's. */
static void find_header(reader *in, const char *text) {
    size_t nearest_line = 0;
    size_t nearest_matched = 0;
    const char *nearest_lacks = NULL;
    for (size_t line = 1; *text && line <= MAX_LINES_ABOVE_HEADER + 1; line++) {
        for (const char *delimiter = ",;\t|"; *delimiter; delimiter++) {
            in->cursor = (csv_cursor){text, line, *delimiter};
            csv_next_row(&in->cursor, &in->row);
            const char *absent = NULL;
            const char *repeated = NULL;
            size_t matched = match_header(in, &absent, &repeated);
            if (matched == COLUMNS && repeated) {
                die("%s:%zu: two columns are named '%s'", in->path, line, repeated);
            }
            if (matched == COLUMNS) {
                in->header_width = in->row.count;
                return;
            }
            if (matched > nearest_matched) {
                nearest_line = line;
                nearest_matched = matched;
                nearest_lacks = absent;
            }
        }
        text = strchrnul(text, '\n');
        text += *text == '\n';
    }
    if (nearest_lacks) {
        die("%s:%zu: the header has no column '%s'", in->path, nearest_line, nearest_lacks);
    }
    die("%s: no header naming the columns lower, upper and size", in->path);
}

/* The length of the thousands separator at `at`, if three digits follow it. A comma is one only
 * in a comma-separated file: the locales that use semicolons write fractions with it. */
static size_t separator_at(const char *at, const char *end, char delimiter) {
    static const char *const separators[] = {" ", "'", "\xc2\xa0", "\xe2\x80\xaf", ","};
    for (size_t i = 0; i < COUNT_OF(separators) - (delimiter != ','); i++) {
        size_t length = strlen(separators[i]);
        if (strncmp(at, separators[i], length) == 0 && at + length + 3 <= end &&
            strspn(at + length, "0123456789") == 3) {
            return length;
        }
    }
    return 0;
}

/* Returns what is wrong with the field, or NULL. */
static const char *parse_integer(csv_field field, char delimiter, int64_t *value) {
    const char *at = field.text;
    const char *end = at + field.length;
    bool negative = *at == '-';
    at += *at == '-' || *at == '+';
    if (at == end || !isdigit((unsigned char)*at)) {
        return "is not a whole number";
    }
    for (*value = 0; at < end && isdigit((unsigned char)*at);) {
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, *at - '0', value)) {
            return "does not fit in 63 bits";
        }
        at++;
        at += separator_at(at, end, delimiter);
    }
    *value = negative ? -*value : *value;
    if (at < end && (*at == '.' || *at == ',')) {
        if (strspn(at + 1, "0123456789") == 3) {
            return "could hold thousands or a fraction; write plain digits";
        }
        at += 1 + strspn(at + 1, "0");
    }
    return at == end ? NULL : "is not a whole number in plain digits";
}

static int64_t read_integer(const reader *in, size_t column) {
    const csv_row *row = &in->row;
    size_t position = in->position[column];
    if (position >= row->count || row->fields[position].length == 0) {
        die("%s:%zu: no value for %s", in->path, row->line, column_names[column]);
    }
    csv_field field = row->fields[position];
    int64_t value = 0;
    const char *problem = parse_integer(field, in->cursor.delimiter, &value);
    if (problem) {
        int shown = field.length < MAX_SHOWN_OF_FIELD ? (int)field.length : MAX_SHOWN_OF_FIELD;
        die("%s:%zu: %s '%.*s' %s", in->path, row->line, column_names[column], shown, field.text,
            problem);
    }
    return value;
}

static lifetime read_buffer(const reader *in) {
    const csv_row *row = &in->row;
    if (row->problem) {
        die("%s:%zu: %s", in->path, row->line, row->problem);
    }
    /* An unquoted 1,024 would otherwise be read as 1. */
    if (row->count > in->header_width) {
        die("%s:%zu: %zu fields, but the header has %zu", in->path, row->line, row->count,
            in->header_width);
    }
    int64_t lower = read_integer(in, LOWER);
    int64_t upper = read_integer(in, UPPER);
    int64_t size = read_integer(in, SIZE);
    if (upper <= lower) {
        die("%s:%zu: upper %" PRId64 " is not after lower %" PRId64, in->path, row->line, upper,
            lower);
    }
    if (size < 0 || (uint64_t)size > TRACE_MAX_SIZE) {
        die("%s:%zu: size %" PRId64 " is %s", in->path, row->line, size,
            size < 0 ? "negative" : "not below the limit of 1 TiB");
    }
    return (lifetime){lower, upper, (size_t)size};
}

static bool is_comment(const csv_row *row) {
    return row->count == 1 && row->fields[0].text[0] == '#';
}

/* The label alone is not enough: "sum" is a fair name for a tensor. */
static bool has_total_label(const csv_row *row) {
    static const char *const labels[] = {"total", "grand total", "sum"};
    for (size_t i = 0; i < row->count; i++) {
        for (size_t label = 0; label < COUNT_OF(labels); label++) {
            if (strncasecmp(row->fields[i].text, labels[label], strlen(labels[label])) == 0) {
                return true;
            }
        }
    }
    return false;
}

/* Returns how many buffers there are below the header, and keeps them unless `buffers` is NULL. */
static size_t read_rows(reader *in, lifetime *buffers) {
    csv_cursor start = in->cursor;
    size_t count = 0;
    size_t total_size = 0;
    while (csv_next_row(&in->cursor, &in->row)) {
        if (in->row.count == 0 || is_comment(&in->row)) {
            continue;
        }
        lifetime buffer = read_buffer(in);
        if (buffer.size == 0) {
            continue; /* frameworks make no call for an empty tensor */
        }
        if (count > 1 && buffer.size == total_size && has_total_label(&in->row)) {
            die("%s:%zu: this row is the total of those above; remove it", in->path, in->row.line);
        }
        total_size += buffer.size;
        if (count == TRACE_MAX_BUFFERS) {
            die("%s:%zu: more buffers than the limit of %zu", in->path, in->row.line, count);
        }
        if (buffers) {
            buffers[count] = buffer;
        }
        count++;
    }
    in->cursor = start;
    return count;
}

trace buffer_list_read(const char *path, bool for_gpu) {
    char *text = is_profile_trace(path) ? profile_trace_as_csv(path, for_gpu) : csv_load(path);
    reader in = {.path = path};
    find_header(&in, text);

    /* Checked first, so that a file which is refused costs no memory beyond its text. */
    size_t count = read_rows(&in, NULL);
    if (count == 0) {
        die("%s: no buffers below the header", path);
    }
    lifetime *buffers = zeroed_array(count, sizeof *buffers);
    read_rows(&in, buffers);
    free(text);
    trace result = trace_from_lifetimes(buffers, count);
    free(buffers);
    return result;
}
