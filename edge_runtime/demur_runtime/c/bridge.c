/* The call from Python for one row, which through ctypes takes ten times as long as the model.
 * The same library serves every model. bridge.py loads it, and holds the GIL throughout. */

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>

/* The items of the tuple that a function for one row is bound to. */
enum {
    FUNCTION, CONSTANTS, COLUMNS, SHAPE, CLASSES, CLASS_ARRAYS, ANSWER_TYPE, SLOTS, REASONS,
    HAS_NOVELTY, OFFSET
};
/* The slots of an Answer. Only a regression's has the last three. */
enum {
    LABEL, PROBABILITY, UNCERTAINTY, ABSTAIN, NOVELTY, ITS_REASONS, FEATURES, REASON,
    VALUE, LOW, HIGH, MOST_SLOTS
};

#define BOUND(item) PyTuple_GET_ITEM(bound, item)

/* 1 for a row, 2 for a batch of one row, and 0 for anything else. The row may be flat, or have the
 * shape of a window or an image, whose sizes `shape` holds as bytes. */
static int axes_of(PyArrayObject *array, npy_intp columns, PyObject *shape)
{
    const int axes = PyArray_NDIM(array), type = PyArray_TYPE(array);
    const int more = axes - (int)(PyBytes_GET_SIZE(shape) / sizeof(npy_intp));
    if ((type != NPY_FLOAT && type != NPY_DOUBLE && type != NPY_UBYTE) || axes == 0 ||
        !PyArray_ISBEHAVED_RO(array) || PyArray_SIZE(array) != columns) {
        return 0;
    }
    if (axes > 1 && (more == 0 || more == 1) && PyArray_IS_C_CONTIGUOUS(array) &&
        !memcmp(PyArray_DIMS(array) + more, PyBytes_AS_STRING(shape), PyBytes_GET_SIZE(shape))) {
        return 1 + more;
    }
    return axes <= 2 && PyArray_DIM(array, axes - 1) == columns ? axes : 0;
}

/* Adjacent cells have a loop of their own, which the compiler vectorises. */
#define CONVERT(type)                                                                          \
    if (PyArray_IS_C_CONTIGUOUS(row)) {                                                        \
        for (npy_intp i = 0; i < columns; i++) values[i] = (float)((const type *)cells)[i];    \
    } else {                                                                                   \
        for (npy_intp i = 0; i < columns; i++) values[i] = (float)*(type *)(cells + i * step); \
    }

/* The row as float32, in bytes that an Answer can keep. */
static PyObject *features_of(PyArrayObject *row, npy_intp columns)
{
    const npy_intp step = PyArray_STRIDE(row, PyArray_NDIM(row) - 1);
    const char *cells = PyArray_BYTES(row);
    if (PyArray_TYPE(row) == NPY_FLOAT && PyArray_IS_C_CONTIGUOUS(row)) {
        return PyBytes_FromStringAndSize(cells, columns * sizeof(float));
    }
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, columns * sizeof(float));
    if (bytes) {
        float *restrict values = (float *)PyBytes_AS_STRING(bytes);
        switch (PyArray_TYPE(row)) {
        case NPY_FLOAT: CONVERT(float) break;
        case NPY_DOUBLE: CONVERT(double) break;
        default: CONVERT(uint8_t)
        }
    }
    return bytes;
}

/* An array of one axis, or of two with a single row. */
static PyObject *array_of(const void *values, int axes, npy_intp count, int type)
{
    npy_intp shape[] = {1, count};
    PyArrayObject *array = (PyArrayObject *)PyArray_SimpleNew(axes, shape + 2 - axes, type);
    if (array) {
        memcpy(PyArray_DATA(array), values, count * PyArray_ITEMSIZE(array));
    }
    return (PyObject *)array;
}

static PyObject *novelty_of(PyObject *bound, const int32_t *word, int axes)
{
    float novelty;
    if (BOUND(HAS_NOVELTY) != Py_True) {
        Py_RETURN_NONE;
    }
    memcpy(&novelty, word, sizeof novelty);
    return axes == 1 ? PyFloat_FromDouble(novelty) : array_of(word, 1, 1, NPY_FLOAT);
}

/* An Answer, which takes over the references in `values`; NULL if one of them is. */
static PyObject *answer_of(PyObject *bound, PyObject **values)
{
    PyObject *answer = PyType_GenericAlloc((PyTypeObject *)BOUND(ANSWER_TYPE), 0);
    for (int i = 0; i < PyTuple_GET_SIZE(BOUND(SLOTS)); i++) {
        PyObject *slot = PyTuple_GET_ITEM(BOUND(SLOTS), i);
        if (answer && (!values[i] || Py_TYPE(slot)->tp_descr_set(slot, answer, values[i]) < 0)) {
            Py_CLEAR(answer);
        }
        Py_XDECREF(values[i]);
    }
    return answer;
}

/* classification_answer.h: two arrays of floats, label, abstain, stray_column, novelty. */
static void fill_classification(PyObject *bound, const int32_t *words, int axes, PyObject **values)
{
    const npy_intp classes = PyTuple_GET_SIZE(BOUND(CLASSES));
    const npy_bool abstain = words[2 * classes + 1] != 0;
    PyObject *labels = BOUND(axes == 1 ? CLASSES : CLASS_ARRAYS);
    PyObject *label = PyTuple_GET_ITEM(labels, words[2 * classes]);
    values[LABEL] = axes == 1 ? Py_NewRef(label) : PyArray_Copy((PyArrayObject *)label);
    values[PROBABILITY] = array_of(words, axes, classes, NPY_FLOAT);
    values[UNCERTAINTY] = array_of(words + classes, axes, classes, NPY_FLOAT);
    values[ABSTAIN] = axes == 1 ? PyBool_FromLong(abstain) : array_of(&abstain, 1, 1, NPY_BOOL);
    values[NOVELTY] = novelty_of(bound, words + 2 * classes + 3, axes);
}

/* regression_answer.h: value, low, high, uncertainty, abstain, stray_column, novelty. */
static void fill_regression(PyObject *bound, const int32_t *words, PyObject **values)
{
    float numbers[4];
    memcpy(numbers, words, sizeof numbers);
    for (int i = 0; i < 3; i++) {
        values[VALUE + i] = PyFloat_FromDouble(numbers[i] + PyFloat_AS_DOUBLE(BOUND(OFFSET)));
    }
    values[LABEL] = Py_NewRef(Py_None);
    values[PROBABILITY] = Py_NewRef(Py_None);
    values[UNCERTAINTY] = PyFloat_FromDouble(numbers[3]);
    values[ABSTAIN] = PyBool_FromLong(words[4]);
    values[NOVELTY] = novelty_of(bound, words + 6, 1);
}

/* The Answer for one row of float32, float64 or uint8, and None for anything else. */
static PyObject *answer_row(PyObject *bound, PyObject *given)
{
    const npy_intp columns = PyLong_AsSsize_t(BOUND(COLUMNS));
    const npy_intp classes = PyTuple_GET_SIZE(BOUND(CLASSES)); /* 0 for a regression */
    const int axes =
        PyArray_CheckExact(given) ? axes_of((PyArrayObject *)given, columns, BOUND(SHAPE)) : 0;
    if (!axes || (axes == 2 && !classes)) {
        Py_RETURN_NONE;
    }
    PyObject *features = features_of((PyArrayObject *)given, columns);
    int32_t *words = features ? PyMem_Malloc((2 * classes + 7) * sizeof *words) : NULL; /* either */
    if (!words) {
        Py_XDECREF(features);
        return PyErr_NoMemory();
    }
    void (*predict)(const void *, const void *, void *) = PyLong_AsVoidPtr(BOUND(FUNCTION));
    words[2 * classes] = -1; /* the label stays so, if the function leaves this row to Python */
    predict(PyLong_AsVoidPtr(BOUND(CONSTANTS)), PyBytes_AS_STRING(features), words);
    if (classes && words[2 * classes] < 0) {
        PyMem_Free(words);
        Py_DECREF(features);
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    }

    PyObject *values[MOST_SLOTS];
    values[ITS_REASONS] = Py_NewRef(BOUND(REASONS));
    values[FEATURES] = features;
    values[REASON] = Py_NewRef(Py_None);
    if (classes) {
        fill_classification(bound, words, axes, values);
    } else {
        fill_regression(bound, words, values);
    }
    PyMem_Free(words);
    return answer_of(bound, values);
}

PyObject *demur_bind(PyObject *bound)
{
    static PyMethodDef method = {"answer_row", answer_row, METH_O, NULL};
    return PyCFunction_New(&method, bound);
}

int demur_start(void)
{
    return _import_array();
}
