#include "reports/json.h"

#include "support.h"

#include <math.h>

static void write_string(FILE *out, const char *text) {
    fputc('"', out);
    while (*text) {
        size_t length = utf8_length(text);
        if (length == 0) {
            fputs("\\ufffd", out);
        } else if (*text == '"' || *text == '\\') {
            fprintf(out, "\\%c", *text);
        } else if ((unsigned char)*text < 0x20) {
            fprintf(out, "\\u%04x", (unsigned)*text);
        } else {
            fwrite(text, 1, length, out);
        }
        text += length ? length : 1;
    }
    fputc('"', out);
}

static void start_value(json *writer, const char *key) {
    if (writer->depth > 0) {
        fprintf(writer->out, "%s\n%*s", writer->needs_comma ? "," : "", 2 * writer->depth, "");
    }
    if (key) {
        write_string(writer->out, key);
        fputs(": ", writer->out);
    }
    writer->needs_comma = true;
}

void json_open(json *writer, const char *key, char bracket) {
    start_value(writer, key);
    fputc(bracket, writer->out);
    writer->depth++;
    writer->needs_comma = false;
}

void json_close(json *writer, char bracket) {
    writer->depth--;
    if (writer->needs_comma) {
        fprintf(writer->out, "\n%*s", 2 * writer->depth, "");
    }
    fprintf(writer->out, "%c%s", bracket, writer->depth == 0 ? "\n" : "");
    writer->needs_comma = true;
}

void json_text(json *writer, const char *key, const char *text) {
    start_value(writer, key);
    if (text && *text) {
        write_string(writer->out, text);
    } else {
        fputs("null", writer->out);
    }
}

void json_number(json *writer, const char *key, double value) {
    start_value(writer, key);
    if (!isfinite(value)) {
        fputs("null", writer->out);
    } else if (value == floor(value)) {
        fprintf(writer->out, "%.0f", value);
    } else {
        fprintf(writer->out, "%.9g", value);
    }
}

void json_bool(json *writer, const char *key, bool value) {
    start_value(writer, key);
    fputs(value ? "true" : "false", writer->out);
}
