/* Finds the line of the user's code that a thread is running, without the GIL, a lock or malloc.
 * Another thread may be reading the settings below at any moment, so they are never freed. */
#include "stack.h"
#include "text.h"

#include <stdatomic.h>

/* Says whether the files whose names begin with `prefix` are the user's. */
struct mark {
    struct mark *next;
    PyObject *prefix;
    atomic_bool is_users;
    _Atomic(PyObject *) name; /* to show for the file that is just `prefix`, or NULL */
};

static _Atomic(struct mark *) marks;
static _Atomic(PyObject *) script_folder;

/* Counts the changes to `marks` and `script_folder`. It is part of every key in the cache, so that
 * answers from before a change are no longer found. */
static _Atomic uint64_t settings_version;

/* ---- File names ---- */

/* Where the last `part` in `path` ends, or 0 if there is none. */
static Py_ssize_t end_of_part(PyObject *path, const char *part) {
    Py_ssize_t length = PyUnicode_GetLength(path);
    for (Py_ssize_t start = length; start-- > 0;) {
        Py_ssize_t matched = 0;
        while (part[matched] && start + matched < length &&
               PyUnicode_ReadChar(path, start + matched) == (Py_UCS4)part[matched]) {
            matched++;
        }
        if (!part[matched]) {
            return start + matched;
        }
    }
    return 0;
}

/* Where the name of an installed package begins, or 0 if the file is in none. */
static Py_ssize_t start_of_package(PyObject *path) {
    Py_ssize_t start = end_of_part(path, "/site-packages/");
    return start > 0 ? start : end_of_part(path, "/dist-packages/");
}

static bool starts_with(PyObject *path, PyObject *prefix) {
    Py_ssize_t length = PyUnicode_GetLength(prefix);
    bool same = length <= PyUnicode_GetLength(path);
    for (Py_ssize_t at = 0; same && at < length; at++) {
        same = PyUnicode_ReadChar(path, at) == PyUnicode_ReadChar(prefix, at);
    }
    return same;
}

/* Whose a file is. The cache holds these as texts, and tells them apart by their addresses. */
static const char USERS[] = "user", LIBRARYS[] = "library", FRAMEWORKS[] = "framework";

/* Files in installed packages are a library's, and all others the user's, unless the longest mark
 * that fits says otherwise. Python's own folder may hold the packages, and its mark is not theirs.
 */
static const char *owner_of(PyObject *path) {
    Py_ssize_t package = start_of_package(path);
    const char *owner = package > 0 ? LIBRARYS : USERS;
    Py_ssize_t longest = 0;
    for (const struct mark *mark = marks; mark; mark = mark->next) {
        if (PyUnicode_GetLength(mark->prefix) > longest && starts_with(path, mark->prefix)) {
            longest = PyUnicode_GetLength(mark->prefix);
            owner = mark->is_users ? USERS : longest <= package ? LIBRARYS : FRAMEWORKS;
        }
    }
    return owner;
}

bool is_users_file(PyObject *path) { return owner_of(path) == USERS; }

static PyObject *given_name(PyObject *path) {
    for (const struct mark *mark = marks; mark; mark = mark->next) {
        if (mark->name && PyUnicode_GetLength(mark->prefix) == PyUnicode_GetLength(path) &&
            starts_with(path, mark->prefix)) {
            return mark->name;
        }
    }
    return NULL;
}

/* Where the name to show begins: after the script's folder, or else after the file's own. */
static Py_ssize_t start_of_name(PyObject *path) {
    PyObject *folder = script_folder;
    Py_ssize_t length = folder ? PyUnicode_GetLength(folder) : 0;
    Py_ssize_t start = PyUnicode_GetLength(path);
    if (length > 0 && length < start && starts_with(path, folder) &&
        PyUnicode_ReadChar(path, length) == '/') {
        return length + 1;
    }
    while (start > 0 && PyUnicode_ReadChar(path, start - 1) != '/') {
        start--;
    }
    return start;
}

/* ---- The cache of answers ---- */

enum { SLOT_BITS = 15 };

/* A slot's two words are written one after the other, with no lock. `check` mixes the key with the
 * text's address, so a reader that gets words from different writes sees a mismatch. */
static struct slot {
    _Atomic uint64_t check;
    _Atomic(const char *) text;
} slots[1 << SLOT_BITS];

static struct slot *slot_of(uint64_t key) { return &slots[key >> (64 - SLOT_BITS)]; }

/* Returns NULL if the answer was never stored, or another has taken its slot. */
static const char *recall(uint64_t key) {
    const struct slot *slot = slot_of(key);
    const char *text = slot->text;
    return slot->check == mix(key, (uintptr_t)text) ? text : NULL;
}

static const char *remember(uint64_t key, const char *text) {
    slot_of(key)->text = text;
    slot_of(key)->check = mix(key, (uintptr_t)text);
    return text;
}

/* ---- Lines ---- */

static const char *owner_of_code(const struct frame *frame, uint64_t key) {
    const char *owner = recall(key);
    return owner ? owner : remember(key, owner_of(file_of(frame)));
}

/* Not inlined, so that only a miss in the cache puts the 1 KiB of `text` on the stack. */
__attribute__((noinline)) static const char *describe(const struct frame *frame, bool is_users) {
    struct text text = {0};
    PyObject *file = file_of(frame);
    PyObject *name = given_name(file);
    if (name) {
        append_str(&text, name, 0);
    } else {
        append_str(&text, file, is_users ? start_of_name(file) : start_of_package(file));
    }
    append_bytes(&text, ":", 1);
    append_number(&text, line_of(frame));
    return lasting_text(&text);
}

static const char *line_text(const struct frame *frame, uint64_t key_of_file, bool is_users) {
    uint64_t key = mix(key_of_file, line_key(frame));
    const char *line = recall(key);
    return line ? line : remember(key, describe(frame, is_users));
}

/* `library_line` is NULL, or gets the innermost line of a library on the way to the user's. */
static const char *find_lines(const struct frame *innermost, void *library_line) {
    const char **wanted = library_line;
    uint64_t version = settings_version;
    for (const struct frame *frame = innermost; frame; frame = caller_in_other_file(frame)) {
        uint64_t key = mix(version, file_key(frame));
        const char *owner = owner_of_code(frame, key);
        if (owner == USERS) {
            return line_text(frame, key, true);
        }
        if (owner == LIBRARYS && wanted) {
            *wanted = line_text(frame, key, false);
            wanted = NULL;
        }
    }
    return NULL;
}

const char *user_line(void) { return search_stack(find_lines, NULL); }

/* As user_line. If that line has called into an installed library other than a framework, this also
 * stores where the thread is in there, as "package/file.py:12". `library_line` may be NULL. */
static const char *user_and_library_line(const char **library_line) {
    return search_stack(find_lines, (void *)library_line);
}

ta_scope *begin_line_scope(const char *otherwise) {
    const char *line = user_line();
    ta_scope *scope = ta_scope_begin(line ? line : otherwise, TA_SCOPE_OP);
    if (line) {
        ta_scope_label(scope, TA_LABEL_LINE, line);
    }
    return scope;
}

/* ---- With the GIL ---- */

static void note_folder(PyObject *folder) {
    if (folder && PyUnicode_Check(folder) && PyUnicode_GetLength(folder) >= 0 &&
        (!script_folder || PyUnicode_Compare(folder, script_folder) != 0)) {
        script_folder = Py_NewRef(folder);
        settings_version++;
    }
}

static PyObject *first_of_sys_path(void) {
    PyObject *folders = PySys_GetObject("path");
    bool has_one = folders && PyList_Check(folders) && PyList_Size(folders) > 0;
    return has_one ? PyList_GetItem(folders, 0) : NULL;
}

static PyObject *note_script_folder(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *folder = first_of_sys_path();
    if (!PyArg_ParseTuple(arguments, "|U", &folder)) {
        return NULL;
    }
    note_folder(folder);
    Py_RETURN_NONE;
}

static PyObject *get_user_line(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    note_folder(first_of_sys_path());
    return Py_BuildValue("z", user_line());
}

static PyObject *user_line_address(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyLong_FromVoidPtr((void *)user_line);
}

static PyObject *both_lines_address(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyLong_FromVoidPtr((void *)user_and_library_line);
}

static PyObject *is_calling_address(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyLong_FromVoidPtr((void *)is_calling);
}

static PyObject *can_read_frames(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyBool_FromLong(innermost_frame() != NULL);
}

/* `name` may be NULL, which leaves it as it is. */
static PyObject *set_mark(PyObject *prefix, bool is_users, PyObject *name) {
    struct mark *mark = marks;
    while (mark && PyUnicode_Compare(mark->prefix, prefix) != 0) {
        mark = mark->next;
    }
    if (mark && mark->is_users == is_users && !name) {
        Py_RETURN_NONE; /* which keeps the cache */
    }
    if (!mark) {
        mark = malloc(sizeof *mark);
        if (!mark) {
            return PyErr_NoMemory();
        }
        *mark = (struct mark){marks, Py_NewRef(prefix), is_users, NULL};
        marks = mark;
    }
    mark->is_users = is_users;
    if (name) {
        mark->name = Py_NewRef(name);
    }
    settings_version++;
    Py_RETURN_NONE;
}

static PyObject *mark_files(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *prefix;
    int is_users;
    return PyArg_ParseTuple(arguments, "Up", &prefix, &is_users) ? set_mark(prefix, is_users, NULL)
                                                                 : NULL;
}

static PyObject *name_file(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *path, *name;
    return PyArg_ParseTuple(arguments, "UU", &path, &name) ? set_mark(path, true, name) : NULL;
}

PyMethodDef line_functions[] = {
    {"user_line", get_user_line, METH_NOARGS, NULL},
    {"user_line_address", user_line_address, METH_NOARGS, NULL},
    {"both_lines_address", both_lines_address, METH_NOARGS, NULL},
    {"is_calling_address", is_calling_address, METH_NOARGS, NULL},
    {"can_read_frames", can_read_frames, METH_NOARGS, NULL},
    {"note_script_folder", note_script_folder, METH_VARARGS, NULL},
    {"mark_files", mark_files, METH_VARARGS, NULL},
    {"name_file", name_file, METH_VARARGS, NULL},
    {0},
};
