#include "alloc/os/checker.h"

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#define TELL_MEMCHECK(checker, request)                                                            \
    do {                                                                                           \
        if ((checker) == CHECKER_MEMCHECK) {                                                       \
            request;                                                                               \
        }                                                                                          \
    } while (0)
/* RUNNING_ON_VALGRIND is true under all of Valgrind's tools, but its profilers should measure the
 * code that runs without a checker. So this makes a request that only Memcheck answers. */
#define MEMCHECK_ANSWERS(bytes) (VALGRIND_GET_VBITS(&(bytes)[0], &(bytes)[1], 1) == 1)
#else
#pragma GCC diagnostic ignored "-Wunused-parameter"
#define TELL_MEMCHECK(checker, request) ((void)0)
#define MEMCHECK_ANSWERS(bytes) ((void)(bytes), 0)
#endif

/* NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer's names */
__attribute__((weak)) void __asan_poison_memory_region(const volatile void *start, size_t size);
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *start, size_t size);
/* NOLINTEND(bugprone-reserved-identifier) */

/* This is weak so that the C tests can replace it. They check the pool's ordinary sizes and
 * placement, which marking would change, and they run under ASan too. */
__attribute__((weak)) enum checker checker_present(void) {
    char bytes[2] = {0};
    if (__asan_poison_memory_region && __asan_unpoison_memory_region) {
        return CHECKER_ASAN;
    }
    return MEMCHECK_ANSWERS(bytes) ? CHECKER_MEMCHECK : CHECKER_NONE;
}

void checker_forbid(enum checker checker, void *start, size_t size) {
    if (checker == CHECKER_ASAN) {
        __asan_poison_memory_region(start, size);
    }
    TELL_MEMCHECK(checker, (void)VALGRIND_MAKE_MEM_NOACCESS(start, size));
}

void checker_allow(enum checker checker, void *start, size_t size) {
    if (checker == CHECKER_ASAN) {
        __asan_unpoison_memory_region(start, size);
    }
    TELL_MEMCHECK(checker, (void)VALGRIND_MAKE_MEM_UNDEFINED(start, size));
}

void checker_define(enum checker checker, void *start, size_t size) {
    TELL_MEMCHECK(checker, (void)VALGRIND_MAKE_MEM_DEFINED(start, size));
}

void checker_note_allocation(enum checker checker, void *ptr, size_t size) {
    TELL_MEMCHECK(checker, VALGRIND_MALLOCLIKE_BLOCK(ptr, size, 0, 0));
}

void checker_note_free(enum checker checker, const void *ptr) {
    TELL_MEMCHECK(checker, VALGRIND_FREELIKE_BLOCK(ptr, 0));
}
