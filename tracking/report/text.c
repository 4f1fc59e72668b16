#include "tracking/report/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct text text_in(char *buffer, size_t size) {
    buffer[0] = '\0';
    return (struct text){.bytes = buffer, .capacity = size, .fixed = true};
}

char *text_finish(struct text *text) {
    if (text->failed) {
        free(text->bytes);
        return NULL;
    }
    return text->bytes;
}

static bool make_room(struct text *text, size_t more) {
    if (text->length + more < text->capacity) {
        return true;
    }
    size_t capacity = 2 * (text->length + more) + 256;
    char *bytes = text->fixed ? NULL : realloc(text->bytes, capacity);
    if (bytes) {
        text->bytes = bytes;
        text->capacity = capacity;
    }
    return bytes != NULL;
}

static void append(struct text *text, const char *bytes, size_t length) {
    text->failed = text->failed || !make_room(text, length);
    if (!text->failed) {
        *(char *)mempcpy(text->bytes + text->length, bytes, length) = '\0';
        text->length += length;
    }
}

void text_printf(struct text *text, const char *format, ...) {
    append(text, "", 0);
    /* The second round is for a text that had to grow. */
    for (int round = 0; round < 2 && !text->failed; round++) {
        size_t room = text->capacity - text->length;
        char *end = text->bytes + text->length;
        va_list arguments;
        va_start(arguments, format);
        int length = vsnprintf(end, room, format, arguments);
        va_end(arguments);
        if (length >= 0 && (size_t)length < room) {
            text->length += (size_t)length;
            return;
        }
        *end = '\0';
        text->failed = length < 0 || !make_room(text, (size_t)length);
    }
}

/* One character of a string, or one byte that is not part of any. */
struct character {
    uint32_t code;
    int length;
    bool valid;
};

static struct character decode(const char *string) {
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)string;
    struct character stray = {bytes[0], 1, bytes[0] < 0x80};
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8) {
        return stray;
    }
    int length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return stray;
        }
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    bool valid = code >= smallest[length] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
    return valid ? (struct character){code, length, true} : stray;
}

static bool within(uint32_t code, uint32_t first, uint32_t last) {
    return code >= first && code <= last;
}

/* Controls, line separators, and the marks that reorder the text around them. */
static bool is_control(uint32_t code) {
    return code < 0x20 || within(code, 0x7f, 0x9f) || within(code, 0x2028, 0x202e) ||
           within(code, 0x2066, 0x2069);
}

void text_json_string(struct text *text, const char *string) {
    append(text, "\"", 1);
    while (*string) {
        struct character character = decode(string);
        if (!character.valid || is_control(character.code)) {
            text_printf(text, "\\u%04x", character.valid ? character.code : 0xfffd);
        } else {
            append(text, "\\", character.code == '"' || character.code == '\\');
            append(text, string, (size_t)character.length);
        }
        string += character.length;
    }
    append(text, "\"", 1);
}

void text_csv_field(struct text *text, const char *string) {
    char first = string[strspn(string, " ")];
    append(text, "\"'", first && strchr("=+-@\t\r\n", first) ? 2 : 1);
    while (*string) {
        struct character character = decode(string);
        append(text, "\"", character.code == '"');
        append(text, character.valid ? string : "\ufffd",
               character.valid ? (size_t)character.length : sizeof "\ufffd" - 1);
        string += character.length;
    }
    append(text, "\"", 1);
}

/* wcwidth would depend on the caller's locale. This knows the main wide and combining blocks. */
static size_t columns_of(struct character character) {
    uint32_t code = character.code;
    if (!character.valid || is_control(code)) {
        return code < 0x100 ? sizeof "\\xff" - 1 : sizeof "\\uffff" - 1;
    }
    if (within(code, 0x300, 0x36f) || within(code, 0x200b, 0x200f) ||
        within(code, 0xfe00, 0xfe0f)) {
        return 0;
    }
    bool wide = within(code, 0x1100, 0x115f) || within(code, 0x2e80, 0xa4cf) ||
                within(code, 0xac00, 0xd7a3) || within(code, 0xf900, 0xfaff) ||
                within(code, 0xff00, 0xff60) || within(code, 0x1f300, 0x1faff) ||
                within(code, 0x20000, 0x3fffd);
    return wide ? 2 : 1;
}

size_t name_columns(const char *name) {
    size_t columns = 0;
    for (; *name; name += decode(name).length) {
        columns += columns_of(decode(name));
    }
    return columns;
}

size_t text_name(struct text *text, const char *name, size_t columns) {
    enum { DOTS = 3 };
    size_t whole = name_columns(name);
    /* The end of an op's name says more than its start, which is often a namespace. */
    size_t head_end = whole <= columns ? whole : (columns - DOTS) / 4;
    size_t tail_start = whole <= columns ? whole : whole - (columns - DOTS - head_end);
    size_t taken = 0;
    bool cut = false;
    for (size_t at = 0; *name;) {
        struct character character = decode(name);
        size_t width = columns_of(character);
        if (at + width <= head_end || at >= tail_start) {
            if (!character.valid || is_control(character.code)) {
                text_printf(text, character.code < 0x100 ? "\\x%02x" : "\\u%04x", character.code);
            } else {
                text_printf(text, "%.*s", character.length, name);
            }
            taken += width;
        } else if (!cut) {
            text_printf(text, "...");
            taken += DOTS;
            cut = true;
        }
        at += width;
        name += character.length;
    }
    return taken;
}

ta_size_text report_size(size_t bytes) {
    ta_size_text size = ta_format_size(bytes);
    bool is_finer = strstr(size.text, " GiB") != NULL;
    /* In integers, since printf would take the decimal point from the locale. */
    for (unsigned digits = 3, scale = 1000; is_finer && digits > 1; digits--, scale /= 10) {
        size_t scaled = (bytes * scale + GIB / 2) / GIB;
        if (scaled < 10000) {
            (void)snprintf(size.text, sizeof size.text, "%u.%0*u GiB", (unsigned)scaled / scale,
                           (int)digits, (unsigned)scaled % scale);
            break;
        }
    }
    return size;
}

const char *without_engine(const char *op) {
    static const char prefix[] = "autograd::engine::evaluate_function: ";
    return strncmp(op, prefix, sizeof prefix - 1) == 0 ? op + sizeof prefix - 1 : op;
}
