#include <Python.h>

/* How many levels a key has: a tuple's length, or 1. */
static PyObject *depth(PyObject *module, PyObject *key) {
    return PyLong_FromSsize_t(PyTuple_Check(key) ? PyTuple_Size(key) : 1);
}

static PyMethodDef methods[] = {{"depth", depth, METH_O, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_keys", NULL, -1, methods};

PyMODINIT_FUNC PyInit__keys(void) { return PyModule_Create(&definition); }
