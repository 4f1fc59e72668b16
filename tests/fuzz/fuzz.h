/* What the fuzzers share. Each is one program, which includes this once. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <tensalloc/tensalloc.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : __builtin_trap())

/* The name of a file with these contents, until the next call. */
static inline const char *as_file(const void *data, size_t size) {
    static int file = -1;
    static char path[32];
    if (file < 0) {
        file = memfd_create("input", 0);
        (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    }
    REQUIRE(ftruncate(file, 0) == 0 && pwrite(file, data, size, 0) == (ssize_t)size);
    return path;
}

static jmp_buf refusal;
static bool may_exit;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
_Noreturn void __real_exit(int status);
_Noreturn void __wrap_exit(int status);
_Noreturn void __wrap_exit(int status) {
    if (may_exit) {
        longjmp(refusal, 1);
    }
    __real_exit(status);
}
// NOLINTEND(bugprone-reserved-identifier)

/* Runs a parser of the benchmark's, which exits to refuse its input. */
static inline void run_until_exit(void (*parse)(void *), void *argument) {
    may_exit = true;
    if (setjmp(refusal) == 0) {
        parse(argument);
    }
    may_exit = false;
}

#endif
