/* tensalloc-check devices | NAME: describes the machine, or runs one check. */
#include "check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
    _exit(EXIT_FAILURE); /* other threads may be inside the driver */
}

void not_run(const char *reason) {
    puts(reason);
    exit(EXIT_NOT_RUN);
}

void *required(void *result) {
    EXPECT(result, "%s", ta_error_message());
    return result;
}

static void describe(int devices) {
    int version = 0;
    CU(cuDriverGetVersion, &version);
    for (int device = 0; device < devices; device++) {
        char name[128] = "";
        CU(cuDeviceGetName, name, sizeof name, device_handle(device));
        printf("cuda:%d %s, %s, %s, driver for CUDA %d.%d\n", device, name,
               ta_format_size(device_total_bytes(device)).text,
               device_has_pools(device) ? "stream-ordered pools" : "no pools, so cuMemAlloc",
               version / 1000, version % 1000 / 10);
    }
}

static const struct {
    const char *name;
    void (*run)(int devices);
} commands[] = {
    {"devices", describe},
    {"conformance", check_conformance},
    {"streams", check_streams},
    {"threads", check_threads},
    {"pinned", check_pinned},
    {"capture", check_capture},
    {"exhaustion", check_exhaustion},
    {"peers", check_peers},
};

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 2 && i < COUNT_OF(commands); i++) {
        if (strcmp(argv[1], commands[i].name) == 0) {
            commands[i].run(driver_open());
            return EXIT_SUCCESS;
        }
    }
    fail("this program is a part of `tensalloc check`: run that");
}
