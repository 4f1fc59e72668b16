/* The small files of /proc and /sys, without stdio's allocations. Each call is false on failure. */
#ifndef BENCH_PROCFS_H
#define BENCH_PROCFS_H

#include <stdbool.h>
#include <stddef.h>

/* Reads as much as fits, as a string. */
bool procfs_read(const char *path, char *text, size_t capacity);

/* Counts the lines of a file of any length. */
bool procfs_lines(const char *path, size_t *count);

bool procfs_write(const char *path, const char *text);

/* Finds the line "KEY: VALUE" near the start of the file. */
bool procfs_value(const char *path, const char *key, char *value, size_t capacity);

/* The same for a value in kB. */
bool procfs_bytes(const char *path, const char *key, size_t *bytes);

#endif
