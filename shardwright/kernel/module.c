/* The kernel as the Python module `_shardwright_kernel`. It checks every size and offset that it is
 * given, and releases the GIL for the work itself.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdlib.h>

#include "kernel.h"

/* Arguments */

/* The buffers that one call has borrowed. */
typedef struct {
    Py_buffer *views;
    size_t count;
} Borrowed;

static bool prepare(Borrowed *borrowed, size_t most) {
    *borrowed = (Borrowed){PyMem_Malloc(most * sizeof(Py_buffer)), 0};
    return borrowed->views || PyErr_NoMemory();
}

static void give_back(Borrowed *borrowed) {
    while (borrowed->count) PyBuffer_Release(&borrowed->views[--borrowed->count]);
    PyMem_Free(borrowed->views);
}

static bool require(bool condition, const char *what) {
    if (!condition) PyErr_Format(PyExc_ValueError, "the kernel needs %s", what);
    return condition;
}

/* Borrow an object's contiguous memory, as `*count` items. None gives NULL. */
static bool borrow(Borrowed *borrowed, PyObject *object, size_t item_size, void *pointer, size_t *count) {
    Py_buffer none = {0}, *view = object == Py_None ? &none : &borrowed->views[borrowed->count];
    if (view != &none && PyObject_GetBuffer(object, view, PyBUF_SIMPLE) < 0) return false;
    borrowed->count += view != &none;
    memcpy(pointer, &view->buf, sizeof view->buf);
    *count = (size_t)view->len / item_size;
    return true;
}

static bool is_aligned(const void *pointer, size_t size) { return (uintptr_t)pointer % size == 0; }

static bool borrow_int64(Borrowed *borrowed, PyObject *object, const int64_t **numbers, size_t *count) {
    return borrow(borrowed, object, sizeof **numbers, numbers, count) &&
           require(!*count || is_aligned(*numbers, sizeof **numbers), "aligned arrays");
}

static bool ascend_within(const int64_t *offsets, size_t count, size_t limit) {
    bool ascend = count && offsets[0] >= 0 && (uint64_t)offsets[count - 1] <= limit;
    for (size_t at = 1; at < count; at++) ascend &= offsets[at - 1] <= offsets[at];
    return ascend;
}

/* Results */

/* Memory from malloc as a writable Python buffer, so that NumPy takes it without a copy. */
typedef struct {
    PyObject_HEAD
    Vector vector;
} Memory;

static PyTypeObject *memory_type;

static int memory_get_buffer(PyObject *self, Py_buffer *view, int flags) {
    static int64_t nothing;
    Vector vector = ((Memory *)self)->vector;
    return PyBuffer_FillInfo(view, self, vector.data ? (void *)vector.data : &nothing, (Py_ssize_t)vector.size, 0, flags);
}

static void memory_free(PyObject *self) {
    free(((Memory *)self)->vector.data);
    PyObject_Free(self);
    Py_DECREF(memory_type);
}

/* Hand a vector's memory over to Python. */
static PyObject *memory_of(Vector *vector) {
    Memory *memory = PyObject_New(Memory, memory_type);
    if (memory) {
        memory->vector = *vector;
        *vector = (Vector){0};
    }
    return (PyObject *)memory;
}

static bool allocate(Vector *vector, size_t size) {
    *vector = (Vector){malloc(size ? size : 1), size, size};
    return vector->data || PyErr_NoMemory();
}

/* Encoding */

enum { BUFFERS_IN_ENTRY = 5, LONG_WORK = 1 << 20 }; /* For fewer bytes, getting the GIL back may take longer. */

static bool read_entry(Borrowed *borrowed, PyObject *tuple, size_t records, Entry *entry) {
    PyObject *values, *text_offsets, *offsets, *present, *shapes;
    Py_ssize_t key_size, item_size, width;
    size_t items, text_count, offset_count, present_count, shape_count;
    int elements;
    if (!PyArg_ParseTuple(tuple, "y#iOnOOnOiO", &entry->key.start, &key_size, &elements, &values, &item_size,
                          &text_offsets, &offsets, &width, &present, &entry->tensor_dtype, &shapes) ||
        !require(elements >= RAW && elements <= TEXT && item_size > 0 && width >= 0, "a known kind of element") ||
        !borrow(borrowed, values, (size_t)item_size, &entry->values, &items) ||
        !borrow_int64(borrowed, text_offsets, &entry->text_offsets, &text_count) ||
        !borrow_int64(borrowed, offsets, &entry->offsets, &offset_count) ||
        !borrow(borrowed, present, 1, &entry->present, &present_count) ||
        !borrow_int64(borrowed, shapes, &entry->shapes, &shape_count) || !require(entry->values, "values"))
        return false;
    entry->key.end = entry->key.start + key_size;
    entry->elements = (Elements)elements;
    entry->item_size = (size_t)item_size;
    entry->width = (size_t)width;
    entry->rank = records ? shape_count / records : 0;
    if (elements == TEXT) {
        if (!require(ascend_within(entry->text_offsets, text_count, items), "offsets within the text")) return false;
        items = text_count - 1;
    }
    bool are_integers = elements == SIGNED || elements == UNSIGNED;
    bool has_all = entry->offsets ? offset_count == records + 1 && ascend_within(entry->offsets, offset_count, items)
                                  : !records || entry->width <= items / records;
    return require(has_all && (!entry->present || present_count == records), "a sample for each record") &&
           require(!are_integers || (8 % item_size == 0 && (!items || is_aligned(entry->values, entry->item_size))),
                   "aligned integers") &&
           require(entry->tensor_dtype >= 0 && entry->tensor_dtype < 0x80, "a tensor's type number");
}

/* Encode records and pass them to `write`, as many at a time as reach `piece_bytes`. */
static bool write_pieces(Entry *entries, size_t count, const int64_t *lengths, size_t records, size_t piece_bytes,
                         PyObject *write) {
    for (size_t first = 0, stop = 0; first < records; first = stop) {
        size_t size = 0;
        Vector piece;
        do size += (size_t)lengths[stop++];
        while (stop < records && size < piece_bytes);
        if (!allocate(&piece, size)) return false;
        Py_BEGIN_ALLOW_THREADS
        encode_records(entries, count, lengths, first, stop, piece.data);
        Py_END_ALLOW_THREADS
        PyObject *result = PyObject_CallFunction(write, "N", memory_of(&piece));
        free(piece.data);
        if (!result) return false;
        Py_DECREF(result);
    }
    return true;
}

static PyObject *encode(PyObject *module, PyObject *arguments) {
    PyObject *tuples, *write, *result = NULL;
    Py_ssize_t records, most_bytes, piece_bytes;
    Borrowed borrowed;
    Vector lengths = {0};
    if (!PyArg_ParseTuple(arguments, "O!nnnO", &PyTuple_Type, &tuples, &records, &most_bytes, &piece_bytes, &write) ||
        !require(records >= 0 && records <= INT32_MAX && most_bytes >= 0, "counts that are not negative"))
        return NULL;
    size_t count = (size_t)PyTuple_Size(tuples), total = 0;
    if (!prepare(&borrowed, BUFFERS_IN_ENTRY * count)) return NULL;
    Entry *entries = PyMem_Calloc(count, sizeof(Entry));
    bool is_ready = (entries || PyErr_NoMemory()) && allocate(&lengths, (size_t)records * sizeof(int64_t));
    for (size_t at = 0; is_ready && at < count; at++)
        is_ready = read_entry(&borrowed, PyTuple_GetItem(tuples, (Py_ssize_t)at), (size_t)records, &entries[at]);
    if (is_ready) {
        int64_t *each = (int64_t *)lengths.data;
        Py_BEGIN_ALLOW_THREADS
        measure_records(entries, count, each, (size_t)records);
        for (Py_ssize_t row = 0; row < records; row++) total += (size_t)each[row];
        Py_END_ALLOW_THREADS
        if (total > (size_t)most_bytes)
            result = Py_NewRef(Py_None);
        else if (write_pieces(entries, count, each, (size_t)records, (size_t)piece_bytes, write))
            result = memory_of(&lengths);
    }
    free(lengths.data);
    PyMem_Free(entries);
    give_back(&borrowed);
    return result;
}

static PyObject *extend_crc(PyObject *module, PyObject *arguments) {
    unsigned int crc;
    Py_buffer view;
    if (!PyArg_ParseTuple(arguments, "Iy*", &crc, &view)) return NULL;
    PyThreadState *state = view.len >= LONG_WORK ? PyEval_SaveThread() : NULL;
    crc = extended_crc(crc, view.buf, (size_t)view.len);
    if (state) PyEval_RestoreThread(state);
    PyBuffer_Release(&view);
    return PyLong_FromUnsignedLong(crc);
}

/* Decoding */

static PyObject *sound_bounds(PyObject *module, PyObject *arguments) {
    Py_buffer view;
    Vector bounds;
    if (!PyArg_ParseTuple(arguments, "y*", &view)) return NULL;
    Span data = {view.buf, (const uint8_t *)view.buf + view.len};
    size_t most = span_size(data) / FRAME_BYTES;
    PyObject *result = NULL;
    if (allocate(&bounds, (most + 1) * sizeof(int64_t))) {
        Py_BEGIN_ALLOW_THREADS
        bounds.size = (find_sound_records(data, (int64_t *)bounds.data, most) + 1) * sizeof(int64_t);
        Py_END_ALLOW_THREADS
        result = memory_of(&bounds);
    }
    free(bounds.data);
    PyBuffer_Release(&view);
    return result;
}

/* Find each record in its buffer. One that lies outside stays empty, which the parser refuses. */
static bool locate(Borrowed *borrowed, PyObject *buffers, const int64_t *const places[3], Span *records, size_t count) {
    size_t buffer_count = (size_t)PyTuple_Size(buffers), size;
    Span *spans = PyMem_Calloc(buffer_count, sizeof(Span));
    bool is_ready = spans || PyErr_NoMemory();
    for (size_t row = 0; is_ready && row < count; row++) {
        uint64_t which = (uint64_t)places[0][row], start = (uint64_t)places[1][row], end = (uint64_t)places[2][row];
        if (which >= buffer_count) continue;
        Span *buffer = &spans[which];
        if (!buffer->start) { /* Borrowed on first use, since a batch touches few of many shards. */
            is_ready = borrow(borrowed, PyTuple_GetItem(buffers, (Py_ssize_t)which), 1, &buffer->start, &size);
            is_ready = is_ready && require(buffer->start, "buffers with memory");
            if (is_ready) buffer->end = buffer->start + size;
        }
        if (start < end && end <= span_size(*buffer)) records[row] = (Span){buffer->start + start, buffer->start + end};
    }
    PyMem_Free(spans);
    return is_ready;
}

static bool add_keys(Parser *parser, PyObject *keys) {
    parser->takes_new_keys = keys == Py_None;
    if (parser->takes_new_keys) return true;
    if (!require(PyTuple_Check(keys), "a tuple of keys")) return false;
    for (Py_ssize_t at = 0, size; at < PyTuple_Size(keys); at++) {
        const uint8_t *key = (const uint8_t *)PyUnicode_AsUTF8AndSize(PyTuple_GetItem(keys, at), &size);
        if (!key || (add_key(parser, (Span){key, key + size}) != DONE && !PyErr_NoMemory())) return false;
    }
    return true;
}

static PyObject *results_of(Parser *parser) {
    Py_ssize_t count = (Py_ssize_t)(parser->lists.size / sizeof(Lists));
    PyObject *results = PyList_New(count);
    for (Py_ssize_t at = 0; results && at < count; at++) {
        Lists *lists = (Lists *)parser->lists.data + at;
        PyObject *one = Py_BuildValue("y#iNNNN", lists->key.start, (Py_ssize_t)span_size(lists->key), lists->kind,
                                      memory_of(&lists->rows), memory_of(&lists->counts), memory_of(&lists->values),
                                      memory_of(&lists->offsets));
        if (!one || PyList_SetItem(results, at, one) < 0) Py_CLEAR(results);
    }
    return results;
}

static PyObject *parse(PyObject *module, PyObject *arguments) {
    PyObject *buffers, *arrays[4] = {[3] = Py_None}, *keys, *result = NULL;
    const int64_t *places[4];
    size_t counts[4];
    Borrowed borrowed;
    Parser parser = {0};
    Span *records = NULL;
    Status status;
    if (!PyArg_ParseTuple(arguments, "O!OOOO|O", &PyTuple_Type, &buffers, &arrays[0], &arrays[1], &arrays[2], &keys,
                          &arrays[3]) ||
        !prepare(&borrowed, 4 + (size_t)PyTuple_Size(buffers)))
        return NULL;
    bool is_ready = add_keys(&parser, keys);
    for (int at = 0; is_ready && at < 4; at++)
        is_ready = borrow_int64(&borrowed, arrays[at], &places[at], &counts[at]) &&
                   require(counts[at] == counts[0] || (at == 3 && !places[at]), "a buffer, a start and an end for each record");
    if (is_ready && ((records = PyMem_Calloc(counts[0], sizeof(Span))) || PyErr_NoMemory()) &&
        locate(&borrowed, buffers, places, records, counts[0])) {
        Py_BEGIN_ALLOW_THREADS
        if (places[3]) skip_records(records, places[3], counts[0]);
        status = parse_records(&parser, records, counts[0]);
        Py_END_ALLOW_THREADS
        result = status == DONE ? results_of(&parser) : status == IRREGULAR ? Py_NewRef(Py_None) : PyErr_NoMemory();
    }
    PyMem_Free(records);
    free_parser(&parser);
    give_back(&borrowed);
    return result;
}

/* Arrays */

static PyObject *find(PyObject *module, PyObject *arguments) {
    Py_buffer view;
    uint8_t byte;
    Vector places = {0};
    bool has_room;
    if (!PyArg_ParseTuple(arguments, "y*b", &view, &byte)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    has_room = find_byte((Span){view.buf, (const uint8_t *)view.buf + view.len}, byte, &places);
    Py_END_ALLOW_THREADS
    PyObject *result = has_room ? memory_of(&places) : PyErr_NoMemory();
    free(places.data);
    PyBuffer_Release(&view);
    return result;
}

static bool lies_within(int64_t start, int64_t size, Py_ssize_t limit) {
    return start >= 0 && size >= 0 && start <= limit && size <= limit - start;
}

static PyObject *copy_runs(PyObject *module, PyObject *arguments) {
    Py_buffer target, source, table;
    if (!PyArg_ParseTuple(arguments, "w*y*y*", &target, &source, &table)) return NULL;
    bool fits = true;
    Py_BEGIN_ALLOW_THREADS
    struct { int64_t to, from, size; } run;
    for (size_t at = 0; fits && at + sizeof run <= (size_t)table.len; at += sizeof run) {
        memcpy(&run, (uint8_t *)table.buf + at, sizeof run);
        fits = lies_within(run.to, run.size, target.len) && lies_within(run.from, run.size, source.len);
        if (fits && run.size) memmove((uint8_t *)target.buf + run.to, (uint8_t *)source.buf + run.from, (size_t)run.size);
    }
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&target);
    PyBuffer_Release(&source);
    PyBuffer_Release(&table);
    return require(fits, "runs within their arrays") ? Py_NewRef(Py_None) : NULL;
}

/* Sources */

static bool read_missing(PyObject *words, Csv *csv) {
    if (!require(PyTuple_Size(words) <= MOST_MISSING, "fewer spellings of a missing cell")) return false;
    for (Py_ssize_t size; csv->missing_count < PyTuple_Size(words); csv->missing_count++) {
        const uint8_t *word = (const uint8_t *)PyUnicode_AsUTF8AndSize(PyTuple_GetItem(words, csv->missing_count), &size);
        if (!word) return false;
        csv->missing[csv->missing_count] = (Span){word, word + size};
    }
    return true;
}

static PyObject *numbers(PyObject *module, PyObject *arguments) {
    Py_buffer view;
    Py_ssize_t rows, width;
    PyObject *words, *result = NULL;
    Csv csv = {0};
    Vector summaries = {0}, values = {0};
    bool is_parsed;
    if (!PyArg_ParseTuple(arguments, "y*nnbbiO!", &view, &rows, &width, &csv.separator, &csv.decimal, &csv.quote,
                          &PyTuple_Type, &words))
        return NULL;
    csv.text = (Span){view.buf, (const uint8_t *)view.buf + view.len};
    if (require(view.len && is_break(csv.text.end[-1]), "a line break at the end") &&
        require(!is_break(csv.separator) && !is_break(csv.decimal) && !is_break(csv.quote), "other marks") &&
        require(rows > 0 && width > 0 && rows <= view.len / width, "a byte for each cell") && read_missing(words, &csv) &&
        allocate(&summaries, (size_t)width * sizeof(Summary)) && allocate(&values, (size_t)(rows * width) * sizeof(double))) {
        memset(summaries.data, 0, summaries.size);
        Py_BEGIN_ALLOW_THREADS
        is_parsed = parse_numbers(&csv, (size_t)rows, (size_t)width, (Summary *)summaries.data, (double *)values.data);
        Py_END_ALLOW_THREADS
        result = is_parsed ? Py_BuildValue("NN", memory_of(&summaries), memory_of(&values)) : Py_NewRef(Py_None);
    }
    free(summaries.data);
    free(values.data);
    PyBuffer_Release(&view);
    return result;
}

static PyObject *sound_jpeg(PyObject *module, PyObject *data) {
    Py_buffer view;
    Jpeg jpeg = {0};
    bool is_sound;
    if (PyObject_GetBuffer(data, &view, PyBUF_SIMPLE) < 0) return NULL;
    Py_BEGIN_ALLOW_THREADS
    is_sound = is_sound_jpeg((Span){view.buf, (const uint8_t *)view.buf + view.len}, &jpeg);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&view);
    if (!is_sound) Py_RETURN_NONE;
    return Py_BuildValue("nnO", (Py_ssize_t)jpeg.height, (Py_ssize_t)jpeg.width, jpeg.has_metadata ? Py_True : Py_False);
}

/* The module */

static PyMethodDef functions[] = {
    {"encode", encode, METH_VARARGS,
     "encode(entries, records, most_bytes, piece_bytes, write) -> int64 lengths, or None if they take more.\n\n"
     "`write` gets the framed records in pieces, and must leave the entries as they are.\n"
     "An entry is (key, elements, values, item_size, text_offsets, offsets, width, present, tensor_dtype, shapes)."},
    {"extend_crc", extend_crc, METH_VARARGS, "extend_crc(crc, data) -> the CRC32C of some bytes, and then these."},
    {"sound_bounds", sound_bounds, METH_VARARGS,
     "sound_bounds(data) -> int64 bounds of the whole, undamaged records that the data starts with."},
    {"parse", parse, METH_VARARGS,
     "parse(buffers, which, starts, ends, keys, skips=None) -> [(key, kind, rows, counts, values, offsets)], or None\n"
     "if a record is damaged or irregular. If `keys` is None, all keys are taken. See `skip_records` in kernel.h."},
    {"find", find, METH_VARARGS, "find(data, byte) -> the int64 positions at which it occurs."},
    {"copy_runs", copy_runs, METH_VARARGS,
     "copy_runs(target, source, runs) copies bytes. A run is three int64: where to, where from, and how many."},
    {"numbers", numbers, METH_VARARGS,
     "numbers(text, rows, width, separator, decimal, quote, missing) -> (summaries, float64 columns), or None.\n\n"
     "See `parse_numbers` in kernel.h. The three marks are byte values, and `missing` is a tuple of str."},
    {"sound_jpeg", sound_jpeg, METH_O,
     "sound_jpeg(data) -> (height, width, has_metadata) of an ordinary, undamaged JPEG, and else None."},
    {0},
};

PyMODINIT_FUNC PyInit__shardwright_kernel(void) {
    static PyType_Slot slots[] = {{Py_bf_getbuffer, memory_get_buffer}, {Py_tp_dealloc, memory_free}, {0}};
    static PyType_Spec memory = {"_shardwright_kernel.Memory", sizeof(Memory), 0,
                                 Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_shardwright_kernel", .m_size = -1,
                                     .m_methods = functions};
    if (!(memory_type = (PyTypeObject *)PyType_FromSpec(&memory))) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddStringConstant(module, "CRC", crc_setup()) < 0) Py_CLEAR(module);
    return module;
}
