/* Writes indented JSON. `key` is NULL for the root and for an element of an array. */
#ifndef BENCH_REPORTS_JSON_H
#define BENCH_REPORTS_JSON_H

#include <stdbool.h>
#include <stdio.h>

/* Start from {.out = file}. */
typedef struct {
    FILE *out;
    int depth;
    bool needs_comma;
} json;

/* `bracket` is '{' or '[', and then its partner. */
void json_open(json *writer, const char *key, char bracket);
void json_close(json *writer, char bracket);

/* NULL and "" become null. Bytes that are not UTF-8 become U+FFFD. */
void json_text(json *writer, const char *key, const char *text);

/* What is not finite becomes null. */
void json_number(json *writer, const char *key, double value);

void json_bool(json *writer, const char *key, bool value);

#endif
