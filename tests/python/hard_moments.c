/* Asks for labels at the moments when an allocation could: see test_hard_moments.py. */
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef const char *(*finder)(void);

/* ---- While another thread has the GIL and waits for this one ---- */

static atomic_bool is_asking, has_gil, has_answered;

/* Called without the GIL. */
const char *ask_while_gil_is_held(finder find) {
    has_answered = false;
    is_asking = true;
    while (!has_gil) {
        sched_yield();
    }
    const char *answer = find();
    is_asking = has_gil = false;
    has_answered = true;
    return answer;
}

/* Called with the GIL. False if the other thread is not asking yet. */
bool hold_gil_until_answered(void) {
    if (!is_asking) {
        return false;
    }
    has_gil = true;
    while (!has_answered) {
        sched_yield();
    }
    return true;
}

/* ---- Inside each of Python's own allocations ---- */

/* CPython's PyMemAllocatorEx. */
struct allocator {
    void *context;
    void *(*allocate)(void *context, size_t size);
    void *calloc, *realloc, *free;
};
void PyMem_GetAllocator(int domain, struct allocator *allocator);
void PyMem_SetAllocator(int domain, struct allocator *allocator);
enum { OBJECTS = 2 };

static struct allocator pythons;
static finder find_line;
static const char *expected_start;
static bool is_inside;
long answers, wrong_answers, nested_allocations;

static void *ask_and_allocate(void *context, size_t size) {
    if (is_inside) {
        nested_allocations++;
    } else {
        is_inside = true;
        const char *line = find_line();
        is_inside = false;
        answers++;
        wrong_answers += !line || strncmp(line, expected_start, strlen(expected_start)) != 0;
    }
    return pythons.allocate(context, size);
}

void ask_in_every_allocation(finder find, const char *start) {
    find_line = find;
    expected_start = start;
    PyMem_GetAllocator(OBJECTS, &pythons);
    struct allocator asking = pythons;
    asking.allocate = ask_and_allocate;
    PyMem_SetAllocator(OBJECTS, &asking);
}

void stop_asking(void) { PyMem_SetAllocator(OBJECTS, &pythons); }

/* ---- While the process forks or exits ---- */

atomic_int askers; /* how many threads are in ask_forever */

/* Called without the GIL, like an op that a daemon thread is in when the program ends. */
void ask_forever(finder find) {
    askers++;
    for (;;) {
        find();
    }
}
