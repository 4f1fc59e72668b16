#include "procfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool procfs_read(const char *path, char *text, size_t capacity) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return false;
    }
    ssize_t length = read(file, text, capacity - 1);
    close(file);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

bool procfs_lines(const char *path, size_t *count) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return false;
    }
    *count = 0;
    char text[4096];
    ssize_t length = 0;
    while ((length = read(file, text, sizeof text)) > 0) {
        for (ssize_t i = 0; i < length; i++) {
            *count += text[i] == '\n';
        }
    }
    close(file);
    return length == 0;
}

bool procfs_write(const char *path, const char *text) {
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0) {
        return false;
    }
    bool written = write(file, text, strlen(text)) > 0;
    close(file);
    return written;
}

bool procfs_value(const char *path, const char *key, char *value, size_t capacity) {
    char text[8192];
    if (!procfs_read(path, text, sizeof text)) {
        return false;
    }
    char *rest = NULL;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        if (strncmp(line, key, strlen(key)) != 0) {
            continue;
        }
        line += strlen(key);
        line += strspn(line, " \t");
        if (*line == ':') {
            snprintf(value, capacity, "%s", line + strspn(line, ": \t"));
            return true;
        }
    }
    return false;
}

bool procfs_bytes(const char *path, const char *key, size_t *bytes) {
    char value[32];
    if (!procfs_value(path, key, value, sizeof value)) {
        return false;
    }
    *bytes = strtoull(value, NULL, 10) * 1024;
    return true;
}
