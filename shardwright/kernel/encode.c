/* Columns to framed records. The bytes are those of shardwright/example/encode.py.
 *
 * A record nests so, where each { is a tag and a length:
 *     Example { Features { entry { key { ... } Feature { list { values } } } entry { ... } } }
 */
#include "kernel.h"

enum { TENSOR_DTYPE = 0x08, TENSOR_SHAPE = 0x12, TENSOR_CONTENT = 0x22, TENSOR_STRING = 0x42 };
enum { SHAPE_DIM = 0x12, DIM_SIZE = 0x08 };

/* The elements of one record's sample. */
typedef struct {
    size_t row, first, stop;
} Sample;

static inline Sample sample_of(const Entry *entry, size_t row) {
    if (entry->offsets) return (Sample){row, (size_t)entry->offsets[row], (size_t)entry->offsets[row + 1]};
    return (Sample){row, row * entry->width, (row + 1) * entry->width};
}

/* Return an element as protobuf's int64, in which a negative number has all its upper bits set. */
static inline uint64_t integer_at(const Entry *entry, size_t index) {
    const void *values = entry->values;
    bool is_signed = entry->elements == SIGNED;
    switch (entry->item_size) {
    case 1: return is_signed ? (uint64_t)((const int8_t *)values)[index] : ((const uint8_t *)values)[index];
    case 2: return is_signed ? (uint64_t)((const int16_t *)values)[index] : ((const uint16_t *)values)[index];
    case 4: return is_signed ? (uint64_t)((const int32_t *)values)[index] : ((const uint32_t *)values)[index];
    default: return ((const uint64_t *)values)[index];
    }
}

static inline size_t text_size(const Entry *entry, size_t index) {
    return (size_t)(entry->text_offsets[index + 1] - entry->text_offsets[index]);
}

/* Sizes */

static inline size_t varint_size(uint64_t value) {
    return (size_t)((63 - __builtin_clzll(value | 1)) * 9 + 73) / 64; /* A byte for each 7 bits. */
}

static inline size_t field_size(size_t content) { return 1 + varint_size(content) + content; }

static inline size_t dim_size(int64_t length) { return length ? 1 + varint_size((uint64_t)length) : 0; }

static inline int64_t axis_length(const Entry *entry, size_t row, size_t axis) {
    return entry->shapes[(entry->offsets ? row * entry->rank : 0) + axis];
}

static size_t shape_size(const Entry *entry, size_t row) {
    size_t size = 0;
    for (size_t axis = 0; axis < entry->rank; axis++) size += field_size(dim_size(axis_length(entry, row, axis)));
    return size;
}

/* Return the size of the elements alone. Each text is a field of its own. */
static inline size_t content_size(const Entry *entry, Sample sample) {
    size_t size = 0;
    if (entry->elements == RAW || entry->elements == FLOATS) return (sample.stop - sample.first) * entry->item_size;
    for (size_t index = sample.first; index < sample.stop; index++)
        size += entry->elements == TEXT ? field_size(text_size(entry, index)) : varint_size(integer_at(entry, index));
    return size;
}

/* Tell whether the elements go into one field. Protobuf leaves out an empty one, but for a list's value. */
static inline bool is_packed(const Entry *entry, size_t content) {
    return entry->elements != TEXT && (content || (entry->elements == RAW && !entry->tensor_dtype));
}

static inline size_t values_size(const Entry *entry, size_t content) {
    return is_packed(entry, content) ? field_size(content) : content;
}

static inline size_t tensor_size(const Entry *entry, size_t row, size_t content) {
    return 2 + field_size(shape_size(entry, row)) + values_size(entry, content);
}

static inline size_t list_size(const Entry *entry, size_t row, size_t content) {
    return entry->tensor_dtype ? field_size(tensor_size(entry, row, content)) : values_size(entry, content);
}

static inline size_t entry_size(const Entry *entry, size_t list) {
    return field_size(span_size(entry->key)) + field_size(field_size(list));
}

/* Tell whether the entry takes as many bytes in every record. */
static inline bool has_one_size(const Entry *entry) {
    return !entry->present && !entry->offsets && (entry->elements == RAW || entry->elements == FLOATS);
}

void measure_records(const Entry *entries, size_t count, int64_t *lengths, size_t records) {
    size_t in_each = 0;
    for (size_t row = 0; row < records; row++) lengths[row] = 0;
    for (size_t number = 0; number < count; number++) {
        const Entry entry = entries[number];
        size_t last_list = SIZE_MAX, size = 0;
        if (records && has_one_size(&entry)) {
            in_each += field_size(entry_size(&entry, list_size(&entry, 0, entry.width * entry.item_size)));
            continue;
        }
        for (size_t row = 0; row < records; row++) {
            if (entry.present && !entry.present[row]) continue;
            size_t list = list_size(&entry, row, content_size(&entry, sample_of(&entry, row)));
            if (list != last_list) size = field_size(entry_size(&entry, last_list = list));
            lengths[row] += (int64_t)size;
        }
    }
    for (size_t row = 0; row < records; row++)
        lengths[row] = (int64_t)field_size((size_t)lengths[row] + in_each) + FRAME_BYTES;
}

/* Bytes. Each function returns the end of what it wrote. */

static inline void put_both_ends(uint8_t *out, const uint8_t *data, size_t size, size_t end) {
    memcpy(out, data, end);
    memcpy(out + size - end, data + size - end, end);
}

/* Copies of a constant size are single instructions, so a few bytes need no call. */
static inline uint8_t *put(uint8_t *out, const void *data, size_t size) {
    if (size < 4 || size > 32) memcpy(out, data, size);
    else if (size > 16) put_both_ends(out, data, size, 16);
    else if (size >= 8) put_both_ends(out, data, size, 8);
    else put_both_ends(out, data, size, 4);
    return out + size;
}

static inline uint8_t *put_varint(uint8_t *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7) *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

static inline uint8_t *put_tag(uint8_t *out, uint8_t tag, uint64_t number) {
    *out++ = tag;
    return put_varint(out, number);
}

static inline uint8_t *put_crc(uint8_t *out, const uint8_t *from) {
    uint32_t crc = masked_crc(from, (size_t)(out - from));
    return put(out, &crc, sizeof crc);
}

static uint8_t *put_tensor_head(uint8_t *out, const Entry *entry, size_t row, size_t content) {
    out = put_tag(out, FIELD_1, tensor_size(entry, row, content));
    out = put_tag(out, TENSOR_DTYPE, (uint64_t)entry->tensor_dtype);
    out = put_tag(out, TENSOR_SHAPE, shape_size(entry, row));
    for (size_t axis = 0; axis < entry->rank; axis++) {
        int64_t length = axis_length(entry, row, axis);
        out = put_tag(out, SHAPE_DIM, dim_size(length));
        if (length) out = put_tag(out, DIM_SIZE, (uint64_t)length);
    }
    return out;
}

/* Write what comes before the elements: the key, and the tags with their lengths. */
static uint8_t *put_head(uint8_t *out, const Entry *entry, size_t row, size_t content) {
    size_t list = list_size(entry, row, content);
    bool is_bytes = entry->elements == RAW || entry->elements == TEXT;
    out = put_tag(out, FIELD_1, entry_size(entry, list));
    out = put_tag(out, FIELD_1, span_size(entry->key));
    out = put(out, entry->key.start, span_size(entry->key));
    out = put_tag(out, FIELD_2, field_size(list));
    out = put_tag(out, is_bytes ? BYTES_LIST : entry->elements == FLOATS ? FLOAT_LIST : INT64_LIST, list);
    if (entry->tensor_dtype) out = put_tensor_head(out, entry, row, content);
    return is_packed(entry, content) ? put_tag(out, entry->tensor_dtype ? TENSOR_CONTENT : FIELD_1, content) : out;
}

static inline uint8_t *put_elements(uint8_t *out, const Entry *entry, Sample sample, size_t content) {
    if (entry->elements == RAW || entry->elements == FLOATS)
        return put(out, entry->values + sample.first * entry->item_size, content);
    for (size_t index = sample.first; index < sample.stop; index++) {
        if (entry->elements == TEXT) {
            out = put_tag(out, entry->tensor_dtype ? TENSOR_STRING : FIELD_1, text_size(entry, index));
            out = put(out, entry->values + entry->text_offsets[index], text_size(entry, index));
        } else {
            out = put_varint(out, integer_at(entry, index));
        }
    }
    return out;
}

/* Append one entry to each of `count` records from `first` on, and move their `ends`. */
static void put_entries(const Entry *given, size_t first, size_t count, uint8_t **ends) {
    const Entry entry = *given; /* A copy that the compiler knows no store to change. */
    const uint8_t *head = NULL; /* The last one written, which serves again for as many bytes of elements. */
    size_t head_size = 0, head_content = SIZE_MAX;
    for (size_t at = 0; at < count; at++) {
        if (entry.present && !entry.present[first + at]) continue;
        Sample sample = sample_of(&entry, first + at);
        size_t content = content_size(&entry, sample);
        if (content == head_content) {
            put(ends[at], head, head_size);
        } else {
            head = ends[at];
            head_size = (size_t)(put_head(ends[at], given, sample.row, content) - head);
            head_content = entry.tensor_dtype && entry.offsets ? SIZE_MAX : content; /* The shape may vary. */
        }
        ends[at] = put_elements(ends[at] + head_size, &entry, sample, content);
        if (!has_one_size(&entry)) continue;
        while (++at < count) /* The rest need no more decisions. */
            ends[at] = put(put(ends[at], head, head_size), entry.values + (first + at) * content, content);
    }
}

/* A few records at a time are filled key by key, in tight loops, and summed while they are in the cache. */
void encode_records(const Entry *entries, size_t count, const int64_t *lengths, size_t first, size_t stop, uint8_t *out) {
    enum { GROUP = 64, GROUP_BYTES = 256 << 10 };
    for (size_t rows; first < stop; first += rows) {
        uint8_t *payloads[GROUP], *ends[GROUP], *start = out;
        for (rows = 0; rows < GROUP && first + rows < stop && out - start < GROUP_BYTES; out += lengths[first + rows++]) {
            uint64_t length = (uint64_t)lengths[first + rows] - FRAME_BYTES;
            size_t features = length - 2; /* Less a tag and a varint, whose size depends on what is left. */
            while (field_size(features) > length) features--;
            payloads[rows] = put_crc(put(out, &length, LENGTH_BYTES), out);
            ends[rows] = put_tag(payloads[rows], FIELD_1, features);
        }
        for (size_t number = 0; number < count; number++) put_entries(&entries[number], first, rows, ends);
        for (size_t at = 0; at < rows; at++) put_crc(ends[at], payloads[at]);
    }
}
