/* The module's definition, which gathers the functions and types of the other files. */
#include "stack.h"

static int add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    if (!type) {
        return -1;
    }
    int status = PyModule_AddType(module, (PyTypeObject *)type);
    Py_DECREF(type);
    return status;
}

static int fill_module(PyObject *module) {
    if (find_frame_layout() < 0) {
        return -1;
    }
    if (add_type(module, &importer_spec) < 0) {
        return -1;
    }
    if (add_type(module, &profile_spec) < 0 || add_type(module, &scope_spec) < 0 ||
        add_type(module, &device_buffer_spec) < 0 || add_type(module, &buffer_spec) < 0 ||
        add_type(module, &block_spec) < 0 || PyModule_AddFunctions(module, layers_functions) < 0 ||
        PyModule_AddFunctions(module, guard_functions) < 0 ||
        PyModule_AddFunctions(module, device_functions) < 0 ||
        PyModule_AddFunctions(module, outermost_call_functions) < 0 ||
        PyModule_AddFunctions(module, observer_functions) < 0 ||
        PyModule_AddFunctions(module, wrapper_functions) < 0 ||
        PyModule_AddFunctions(module, report_functions) < 0 ||
        PyModule_AddFunctions(module, fit_functions) < 0 ||
        PyModule_AddFunctions(module, malloc_functions) < 0 ||
        PyModule_AddFunctions(module, imports_functions) < 0 ||
        PyModule_AddFunctions(module, monitor_functions) < 0 ||
        PyModule_AddFunctions(module, leaked_functions) < 0 ||
        PyModule_AddFunctions(module, references_functions) < 0 ||
        PyModule_AddFunctions(module, searches_functions) < 0 ||
        PyModule_AddFunctions(module, supervisor_functions) < 0 ||
        PyModule_AddFunctions(module, model_functions) < 0 ||
        PyModule_AddFunctions(module, numpy_functions) < 0 ||
        PyModule_AddFunctions(module, onnxruntime_functions) < 0 ||
        PyModule_AddFunctions(module, line_functions) < 0) {
        return -1;
    }
    if (PyModule_AddIntConstant(module, "min_trace_limit", TA_MIN_TRACE_LIMIT) < 0) {
        return -1;
    }
    return PyModule_AddStringConstant(module, "version", ta_version());
}

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "tensalloc._native",
    .m_methods = host_functions,
    .m_slots = (PyModuleDef_Slot[]){{Py_mod_exec, (void *)fill_module}, {0}},
};

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
