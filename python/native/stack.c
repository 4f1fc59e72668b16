#include "stack.h"

#include "line_table.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

/* ---- Layouts ---- */

enum { ABSENT = -1 };

/* The byte offsets of the fields that we read in CPython's private structures, on 64-bit platforms.
 * The package is one binary for every Python, so the compiler cannot check them against CPython's
 * headers; find_frame_layout checks them at import instead. Comments give CPython's own names. */
struct layout {
    long version; /* the first Python with this layout, as the top half of sys.hexversion */
    struct {
        int in_thread;  /* PyThreadState: frame, cframe or current_frame */
        int in_c_frame; /* _PyCFrame: current_frame */
        int in_object;  /* PyFrameObject: f_frame. In 3.10 the object is the frame. */
    } innermost;
    struct {
        int caller;      /* f_back or previous */
        int code;        /* f_code or f_executable */
        int position;    /* f_lasti, prev_instr or instr_ptr */
        int first_local; /* f_localsplus or localsplus */
    } frame;
    struct {
        int file, line_table, first_line; /* co_filename, co_linetable and co_firstlineno */
        int prologue;     /* _co_firsttraceable: how many instructions set the frame up */
        int instructions; /* co_code_adaptive. In 3.10 a position is an index, not an address. */
    } code;
};

static const struct layout layouts[] = {
    {0x030a, {24, ABSENT, ABSENT}, {24, 32, 96, 352}, {104, 120, 40, ABSENT, ABSENT}},
    {0x030b, {56, 8, 24}, {48, 32, 56, 72}, {112, 136, 72, 168, 184}},
    {0x030c, {56, 0, 24}, {8, 0, 56, 72}, {112, 136, 68, 176, 192}},
    {0x030d, {72, ABSENT, 24}, {8, 0, 56, 72}, {112, 136, 68, 184, 200}},
    {0x030e, {72, ABSENT, 24}, {8, 0, 56, 80}, {112, 136, 68, 192, 208}},
};

/* Where a str and a bytes object keep their hash, which is -1 until it is computed. */
enum { STORED_HASH = 24 };

/* These are set at import, before any adapter can ask for a frame. */
static struct layout layout;
static bool is_checked;
/* From 3.15 on, Python does not count as initialised while `site` runs, which is when a job's
 * process imports us. This stands in for that answer until the exit handler runs. */
static atomic_bool was_imported_early;
static const PyTypeObject *code_type;
/* The hash functions of str and bytes. They are safe without the GIL: their only write is to store
 * the hash in the object, and any other thread would store the same value. PyObject_Hash will not
 * do, because it runs the __hash__ of a subclass. */
static hashfunc hash_str, hash_bytes;

static void *pointer_at(const void *base, int offset) {
    void *pointer;
    memcpy((void *)&pointer, (const char *)base + offset, sizeof pointer);
    return pointer;
}

static int int_at(const void *base, int offset) {
    int number;
    memcpy(&number, (const char *)base + offset, sizeof number);
    return number;
}

/* From 3.14 on, the lowest bits of a reference in a frame say how it is counted. */
static PyObject *object_at(const struct frame *frame, int offset) {
    return (PyObject *)((uintptr_t)pointer_at(frame, offset) & ~(uintptr_t)3);
}

/* ---- Reading ---- */

static const PyObject *code_of(const struct frame *frame) {
    return object_at(frame, layout.frame.code);
}

PyObject *first_argument_of(const struct frame *frame) {
    return object_at(frame, layout.frame.first_local);
}

PyObject *file_of(const struct frame *frame) {
    return pointer_at(code_of(frame), layout.code.file);
}

/* The index of the running instruction, in units of two bytes. It is -1 before the first. */
static ptrdiff_t index_of(const struct frame *frame) {
    if (layout.code.instructions == ABSENT) {
        return int_at(frame, layout.frame.position);
    }
    const char *first = (const char *)code_of(frame) + layout.code.instructions;
    return ((const char *)pointer_at(frame, layout.frame.position) - first) / 2;
}

static int prologue_of(const PyObject *code) {
    return layout.code.prologue == ABSENT ? 0 : int_at(code, layout.code.prologue);
}

/* The frames that the interpreter makes for itself have either None for code, which this refuses,
 * or code that is all prologue, which is_running refuses. The count of references is tested because
 * Python 3.11.0 leaves a frame in the chain while it frees the frame's code. */
static bool has_code(const struct frame *frame) {
    const PyObject *code = code_of(frame);
    return code && code->ob_type == code_type && code->ob_refcnt != 0;
}

static inline bool is_running(const struct frame *frame) {
    return has_code(frame) && index_of(frame) >= prologue_of(code_of(frame));
}

static inline const struct frame *first_running(const struct frame *frame) {
    while (frame && !is_running(frame)) {
        frame = pointer_at(frame, layout.frame.caller);
    }
    return frame;
}

const struct frame *innermost_frame(void) {
    bool is_readable = is_checked && (Py_IsInitialized() || was_imported_early);
    const void *thread = is_readable ? PyGILState_GetThisThreadState() : NULL;
    const void *link = thread ? pointer_at(thread, layout.innermost.in_thread) : NULL;
    if (link && layout.innermost.in_c_frame != ABSENT) {
        link = pointer_at(link, layout.innermost.in_c_frame);
    }
    return first_running(link);
}

const struct frame *caller_of(const struct frame *frame) {
    return first_running(pointer_at(frame, layout.frame.caller));
}

const struct frame *caller_in_other_file(const struct frame *frame) {
    const PyObject *file = file_of(frame);
    do {
        frame = pointer_at(frame, layout.frame.caller);
    } while (frame && (!has_code(frame) || file_of(frame) == file));
    return first_running(frame);
}

const struct frame *find_call(const struct frame *frame, const PyObject *code) {
    while (frame && !(code_of(frame) == code && is_running(frame))) {
        frame = pointer_at(frame, layout.frame.caller);
    }
    return frame;
}

static int line_at(const PyObject *code, size_t index) {
    PyObject *table = pointer_at(code, layout.code.line_table);
    const uint8_t *bytes = (const uint8_t *)PyBytes_AsString(table);
    size_t size = (size_t)PyBytes_Size(table);
    int offset = layout.version == 0x030a ? line_offset_in_3_10(bytes, size, index)
                                          : line_offset_since_3_11(bytes, size, index);
    return (int)((int64_t)int_at(code, layout.code.first_line) + offset);
}

int line_of(const struct frame *frame) { return line_at(code_of(frame), (size_t)index_of(frame)); }

static Py_hash_t stored_hash(const PyObject *object) {
    return (Py_hash_t)pointer_at(object, STORED_HASH);
}

static uint64_t hash_of(PyObject *object, hashfunc compute) {
    Py_hash_t stored = stored_hash(object);
    return (uint64_t)(stored != -1 ? stored : compute(object));
}

uint64_t file_key(const struct frame *frame) { return hash_of(file_of(frame), hash_str); }

uint64_t line_key(const struct frame *frame) {
    const PyObject *code = code_of(frame);
    uint64_t table = hash_of(pointer_at(code, layout.code.line_table), hash_bytes);
    uint64_t first_line = (uint32_t)int_at(code, layout.code.first_line);
    return mix(table, first_line << 32 | (uint32_t)index_of(frame));
}

/* ---- Frame objects ---- */

static const struct frame *frame_in(PyObject *object) {
    int offset = layout.innermost.in_object;
    return offset == ABSENT ? (void *)object : pointer_at(object, offset);
}

PyObject *code_in(PyObject *frame_object) {
    return is_checked ? (PyObject *)code_of(frame_in(frame_object)) : NULL;
}

PyObject *local_names_of(PyObject *frame_object) {
    static const char *const parts[] = {"co_varnames", "co_cellvars", "co_freevars"};
    PyObject *all = PyList_New(0);
    for (size_t part = 0; all && is_checked && part < 3; part++) {
        PyObject *names = PyObject_GetAttrString(code_in(frame_object), parts[part]);
        /* From 3.11 on, an argument that is also a cell has one slot for both. */
        bool shares_slots = part == 1 && layout.version > 0x030a;
        for (Py_ssize_t i = 0; names && i < PyTuple_Size(names) && !PyErr_Occurred(); i++) {
            PyObject *name = PyTuple_GetItem(names, i);
            if (!shares_slots || PySequence_Contains(all, name) == 0) {
                PyList_Append(all, name);
            }
        }
        Py_XDECREF(names);
        if (PyErr_Occurred()) {
            Py_CLEAR(all);
        }
    }
    return all;
}

PyObject *local_of(PyObject *frame_object, size_t index) {
    return object_at(frame_in(frame_object),
                     layout.frame.first_local + (int)(index * sizeof(void *)));
}

/* ---- Exit ----
 * Python frees the state of its daemon threads as it finalises, while they may still be running an
 * op without the GIL. Asking Py_IsInitialized first is not enough, because the answer can change
 * during the search. So an exit handler, which runs before anything is freed, refuses new searches
 * on other threads and waits for those that are under way. */

static atomic_size_t searches;           /* how many are under way */
static _Atomic pthread_t exiting_thread; /* 0 until the exit handler has run */

static bool may_search(void) {
    pthread_t exiting = exiting_thread;
    return !exiting || pthread_equal(exiting, pthread_self());
}

const char *search_stack(const char *(*search)(const struct frame *innermost, void *context),
                         void *context) {
    if (!may_search()) {
        return NULL; /* without counting, so that the exit handler's wait comes to an end */
    }
    searches++;
    /* The handler may have come and gone since the first test, without seeing this search. */
    const char *found = may_search() ? search(innermost_frame(), context) : NULL;
    searches--;
    return found;
}

static const char *find_wanted_call(const struct frame *innermost, void *code) {
    return find_call(innermost, code) ? "found" : NULL;
}

bool is_calling(const PyObject *code) {
    return search_stack(find_wanted_call, (void *)code) != NULL;
}

/* A search waits for nothing, so this cannot deadlock, although it holds the GIL. */
static PyObject *stop_searches(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(arguments)) {
    exiting_thread = pthread_self();
    was_imported_early = false;
    while (searches > 0) {
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
    Py_RETURN_NONE;
}

/* The threads that were searching do not exist in a forked child. */
static void forget_searches(void) { searches = 0; }

static int stop_searches_at_exit(void) {
    static PyMethodDef stop = {"stop_searches", stop_searches, METH_NOARGS, NULL};
    if (PyInterpreterState_GetID(PyInterpreterState_Get()) != 0) {
        return 0; /* the end of a subinterpreter is not the end of the process */
    }
    if (pthread_atfork(NULL, NULL, forget_searches) != 0) {
        PyErr_NoMemory();
        return -1;
    }
    was_imported_early = !Py_IsInitialized();
    exiting_thread = 0; /* a program that embeds Python may start it again */
    PyObject *atexit = PyImport_ImportModule("atexit");
    PyObject *result =
        atexit ? PyObject_CallMethod(atexit, "register", "N", PyCFunction_New(&stop, NULL)) : NULL;
    Py_XDECREF(atexit);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* ---- Checking a layout ----
 * A sample program calls check_sample, which compares what the layout gives with what the public
 * API does. It follows no pointer before it knows that the pointer is right. */

/* `inner` has a cell variable, which gives it a prologue of one instruction. Its lines are far
 * apart and run out of order, so that its line table has large and negative steps. */
static const char SAMPLE[] = "def outer(check):\n"
                             "    return inner(outer, check)\n"
                             "def inner(first, check):\n"
                             "    cell = lambda: check\n"
                             "\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n\n"
                             "    return check(\n"
                             "        first if cell\n"
                             "\n"
                             "        else None)\n"
                             "outer(check)\n";

static bool attribute_is(PyObject *object, const char *name, const void *expected) {
    PyObject *value = PyObject_GetAttrString(object, name);
    Py_XDECREF(value);
    return value && value == expected;
}

static bool attribute_equals(PyObject *object, const char *name, long expected) {
    PyObject *value = PyObject_GetAttrString(object, name);
    bool equal = value && PyLong_AsLong(value) == expected;
    Py_XDECREF(value);
    return equal;
}

static bool is_on_c_stack(const void *address) {
    return (uintptr_t)address - (uintptr_t)__builtin_frame_address(0) < 1 << 20;
}

static bool is_innermost(const struct frame *frame) {
    const void *link = pointer_at(PyThreadState_Get(), layout.innermost.in_thread);
    int offset = layout.innermost.in_c_frame;
    return offset == ABSENT ? link == frame
                            : is_on_c_stack(link) && pointer_at(link, offset) == frame;
}

/* Where a debugger evaluates the frames, one of the interpreter's own comes between the two. */
static bool is_called_by(const struct frame *frame, const struct frame *caller) {
    const void *link = pointer_at(frame, layout.frame.caller);
    return link == caller ||
           (is_on_c_stack(link) && pointer_at(link, layout.frame.caller) == caller);
}

static bool lines_agree(PyObject *code) {
    PyObject *ranges = PyObject_CallMethod(code, "co_lines", NULL);
    bool agree = ranges != NULL;
    for (PyObject *range; agree && (range = PyIter_Next(ranges)); Py_DECREF(range)) {
        Py_ssize_t start, end;
        PyObject *line;
        agree = PyArg_ParseTuple(range, "nnO", &start, &end, &line) &&
                (line == Py_None || line_at(code, (size_t)start / 2) == PyLong_AsLong(line));
    }
    Py_XDECREF(ranges);
    return agree;
}

static bool hash_agrees(PyObject *object) {
    Py_hash_t hash = PyObject_Hash(object);
    return hash == stored_hash(object);
}

/* hash_of takes -1 to mean that the hash of a str or of bytes has not been computed yet. */
static bool new_hashes_are_unset(void) {
    PyObject *str = PyUnicode_FromString("new"), *bytes = PyBytes_FromString("new");
    bool unset = str && bytes && stored_hash(str) == -1 && stored_hash(bytes) == -1;
    Py_XDECREF(str);
    Py_XDECREF(bytes);
    return unset;
}

static bool frame_agrees(PyObject *object, int prologue) {
    const struct frame *frame = frame_in(object);
    PyObject *code = (PyObject *)code_of(frame);
    return attribute_is(object, "f_code", code) &&
           attribute_equals(object, "f_lasti", 2 * index_of(frame)) &&
           attribute_is(code, "co_filename", file_of(frame)) &&
           attribute_is(code, "co_linetable", pointer_at(code, layout.code.line_table)) &&
           hash_agrees(file_of(frame)) && hash_agrees(pointer_at(code, layout.code.line_table)) &&
           attribute_equals(code, "co_firstlineno", int_at(code, layout.code.first_line)) &&
           (layout.code.prologue == ABSENT || prologue_of(code) == prologue) &&
           attribute_equals(object, "f_lineno", line_of(frame)) && lines_agree(code);
}

static PyObject *check_sample(PyObject *Py_UNUSED(self), PyObject *first_argument) {
    PyObject *inner = (PyObject *)PyEval_GetFrame();
    PyObject *outer = inner ? PyObject_GetAttrString(inner, "f_back") : NULL;
    is_checked = outer && is_innermost(frame_in(inner)) &&
                 is_called_by(frame_in(inner), frame_in(outer)) && frame_agrees(inner, 1) &&
                 frame_agrees(outer, 0) && first_argument_of(frame_in(inner)) == first_argument &&
                 new_hashes_are_unset();
    Py_XDECREF(outer);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* A Python that is newer than the table gets the last layout, which the check then tests. */
static void choose_layout(void) {
    PyObject *hexversion = PySys_GetObject("hexversion");
    long version = hexversion ? PyLong_AsLong(hexversion) >> 16 : 0;
    layout = layouts[0];
    for (size_t i = 1; i < sizeof layouts / sizeof *layouts && layouts[i].version <= version; i++) {
        layout = layouts[i];
    }
}

int find_frame_layout(void) {
    static PyMethodDef check = {"check", check_sample, METH_O, NULL};
    if (stop_searches_at_exit() < 0) {
        return -1;
    }
    if (is_checked || sizeof(void *) != 8) {
        return 0;
    }
    choose_layout();
    hash_str = (hashfunc)PyType_GetSlot(&PyUnicode_Type, Py_tp_hash);
    hash_bytes = (hashfunc)PyType_GetSlot(&PyBytes_Type, Py_tp_hash);

    PyObject *code = Py_CompileString(SAMPLE, "<tensalloc>", Py_file_input);
    code_type = code ? Py_TYPE(code) : NULL;
    PyObject *names = code ? Py_BuildValue("{sN}", "check", PyCFunction_New(&check, NULL)) : NULL;
    PyObject *result = names ? PyEval_EvalCode(code, names, names) : NULL;
    Py_XDECREF(result);
    Py_XDECREF(names);
    Py_XDECREF(code);
    /* A missing attribute is one more way to disagree, but Ctrl-C must not be lost. */
    if (!result && PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear();
        is_checked = false;
    }
    return PyErr_Occurred() ? -1 : 0;
}
