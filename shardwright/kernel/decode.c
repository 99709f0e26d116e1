/* Framed records to each key's values. No byte of the input is trusted.
 *
 * This takes Examples only as protobuf itself writes them. Anything else is IRREGULAR, and goes to the
 * protobuf library, which either reads it or says what is wrong (shardwright/tfrecord/lists.py).
 */
#include "kernel.h"

#include <stdlib.h>

enum { RECORDS_AHEAD = 4, PREFETCHED_BYTES = 1024, CACHE_LINE = 64 };

/* Frames */

static inline bool ends_in_its_crc(const uint8_t *data, size_t size) {
    uint32_t crc = masked_crc(data, size);
    return memcmp(data + size, &crc, sizeof crc) == 0;
}

/* Return the framed size of the record that `data` starts with, or 0 if it is cut or its header is damaged. */
static inline size_t framed_size(Span data) {
    if (span_size(data) < FRAME_BYTES) return 0;
    uint64_t length = load64(data.start);
    bool fits = length <= INT32_MAX && length <= span_size(data) - FRAME_BYTES;
    return fits && ends_in_its_crc(data.start, LENGTH_BYTES) ? length + FRAME_BYTES : 0;
}

/* The same, but 0 also if its payload is damaged. */
static inline size_t sound_size(Span data) {
    size_t size = framed_size(data);
    return size && ends_in_its_crc(data.start + HEADER_BYTES, size - FRAME_BYTES) ? size : 0;
}

/* In a random order, the processor cannot foresee what comes. */
static inline void prefetch(Span span) {
    for (size_t at = 0; at < span_size(span) && at < PREFETCHED_BYTES; at += CACHE_LINE) __builtin_prefetch(span.start + at);
}

void skip_records(Span *spans, const int64_t *skips, size_t count) {
    for (size_t row = 0; row < count; row++) {
        if (row + RECORDS_AHEAD < count) prefetch(spans[row + RECORDS_AHEAD]);
        Span *span = &spans[row];
        size_t size = framed_size(*span);
        for (int64_t left = skips[row]; size && left > 0; left--) {
            span->start += size;
            size = framed_size(*span);
        }
        span->end = size ? span->start + size : span->start;
    }
}

size_t find_sound_records(Span data, int64_t *bounds, size_t most) {
    size_t count = 0, size;
    for (bounds[0] = 0; count < most && (size = sound_size(data)); count++) {
        bounds[count + 1] = bounds[count] + (int64_t)size;
        data.start += size;
    }
    return count;
}

/* Protobuf's wire format. Each function moves the start of `from` past what it took. */

static inline bool take_varint(Span *from, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && from->start < from->end; shift += 7) {
        uint8_t byte = *from->start++;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return shift < 63 || byte <= 1;
    }
    return false;
}

static inline bool take_field(Span *from, int tag, Span *content) {
    const uint8_t *first = from->start;
    uint64_t size;
    if (from->start == from->end || *from->start++ != tag || !take_varint(from, &size)) return false;
    if (size > span_size(*from) || from->start - first > 6) return false; /* A length has at most 5 bytes. */
    *content = (Span){from->start, from->start + size};
    from->start += size;
    return true;
}

/* Find the content of a message's only field. An empty message counts as an empty field. */
static inline bool only_field(Span message, int tag, Span *content) {
    *content = message;
    return !span_size(message) || (take_field(&message, tag, content) && !span_size(message));
}

/* Vectors */

static bool grow(Vector *vector, size_t needed, double growth) {
    size_t expected = (size_t)((double)needed * growth), doubled = 2 * vector->capacity;
    size_t capacity = (expected > doubled ? expected + expected / 8 : doubled) + CACHE_LINE;
    uint8_t *data = realloc(vector->data, capacity);
    if (!data) return false;
    vector->data = data;
    vector->capacity = capacity;
    return true;
}

/* Lengthen a vector, and return its new part. NULL means that memory ran out. */
static inline void *extend(Vector *vector, size_t size, double growth) {
    if (vector->size + size >= vector->capacity && !grow(vector, vector->size + size, growth)) return NULL;
    vector->size += size;
    return vector->data + vector->size - size;
}

static inline bool append(Vector *vector, const void *data, size_t size, double growth) {
    void *place = extend(vector, size, growth);
    return place && memcpy(place, data, size);
}

static inline bool append_number(Vector *vector, size_t number, double growth) {
    int64_t value = (int64_t)number;
    return append(vector, &value, sizeof value, growth);
}

bool find_byte(Span data, uint8_t byte, Vector *places) {
    for (const uint8_t *at = data.start; at < data.end && (at = memchr(at, byte, (size_t)(data.end - at))); at++)
        if (!append_number(places, (size_t)(at - data.start), 1)) return false;
    return true;
}

/* Keys. They are numbered from 1, in the order of `parser->lists`. */

static inline Lists *lists_of(const Parser *parser, size_t number) { return (Lists *)parser->lists.data + number - 1; }

static inline size_t key_count(const Parser *parser) { return parser->lists.size / sizeof(Lists); }

static inline bool is_key(const Parser *parser, size_t number, Span key) {
    Span known = lists_of(parser, number)->key;
    return span_size(known) == span_size(key) && memcmp(known.start, key.start, span_size(key)) == 0;
}

static uint32_t *bucket_of(Parser *parser, Span key) {
    uint32_t hash = 2166136261u; /* FNV-1a */
    for (const uint8_t *at = key.start; at < key.end; at++) hash = (hash ^ *at) * 16777619u;
    return &parser->buckets[hash % BUCKETS];
}

/* Return a key's number, or 0. Most records have their keys in one order, so `guess` is mostly right. */
static inline size_t find_key(Parser *parser, Span key, size_t guess) {
    if (guess <= key_count(parser) && is_key(parser, guess, key)) return guess;
    size_t number = *bucket_of(parser, key);
    while (number && !is_key(parser, number, key)) number = lists_of(parser, number)->next;
    return number;
}

Status add_key(Parser *parser, Span key) {
    uint32_t *bucket = bucket_of(parser, key);
    Lists lists = {.key = key, .next = *bucket};
    if (!append(&parser->lists, &lists, sizeof lists, 1)) return NO_MEMORY;
    *bucket = (uint32_t)key_count(parser);
    return DONE;
}

void free_parser(Parser *parser) {
    for (size_t number = 1; number <= key_count(parser); number++) {
        Lists *lists = lists_of(parser, number);
        free(lists->rows.data);
        free(lists->counts.data);
        free(lists->values.data);
        free(lists->offsets.data);
    }
    free(parser->lists.data);
}

/* Lists. Each function adds the values of one list, and counts them. */

static inline Status add_bytes(Lists *lists, Span list, size_t *count, double growth) {
    if (!lists->offsets.size && !append_number(&lists->offsets, 0, growth)) return NO_MEMORY;
    for (Span value; span_size(list); ++*count) {
        if (!take_field(&list, FIELD_1, &value)) return IRREGULAR;
        if (!append(&lists->values, value.start, span_size(value), growth)) return NO_MEMORY;
        if (!append_number(&lists->offsets, lists->values.size, growth)) return NO_MEMORY;
    }
    return DONE;
}

static inline Status add_floats(Lists *lists, Span list, size_t *count, double growth) {
    Span packed;
    if (!only_field(list, FIELD_1, &packed) || span_size(packed) % sizeof(float)) return IRREGULAR;
    *count = span_size(packed) / sizeof(float);
    return append(&lists->values, packed.start, span_size(packed), growth) ? DONE : NO_MEMORY;
}

static inline Status add_integers(Lists *lists, Span list, size_t *count, double growth) {
    Span packed;
    if (!only_field(list, FIELD_1, &packed)) return IRREGULAR;
    for (uint64_t value; span_size(packed); ++*count) {
        if (!take_varint(&packed, &value)) return IRREGULAR;
        if (!append(&lists->values, &value, sizeof value, growth)) return NO_MEMORY;
    }
    return DONE;
}

static inline Status add_feature(Lists *lists, Span feature, size_t row, double growth) {
    if (lists->seen_in == row + 1) return IRREGULAR;
    lists->seen_in = row + 1;
    if (!span_size(feature)) return DONE; /* To TensorFlow, a feature of no kind is absent. */
    Span list;
    size_t count = 0;
    if (!lists->kind) lists->kind = *feature.start;
    if (!only_field(feature, lists->kind, &list)) return IRREGULAR;
    Status status = lists->kind == BYTES_LIST   ? add_bytes(lists, list, &count, growth)
                    : lists->kind == FLOAT_LIST ? add_floats(lists, list, &count, growth)
                    : lists->kind == INT64_LIST ? add_integers(lists, list, &count, growth)
                                                : IRREGULAR;
    if (status != DONE) return status;
    return append_number(&lists->rows, row, growth) && append_number(&lists->counts, count, growth) ? DONE : NO_MEMORY;
}

/* Records */

static inline Status parse_example(Parser *parser, Span example, size_t row) {
    Span features, entry, key, feature;
    if (!only_field(example, FIELD_1, &features)) return IRREGULAR;
    for (size_t last = 0; span_size(features);) {
        if (!take_field(&features, FIELD_1, &entry) || !take_field(&entry, FIELD_1, &key) ||
            !only_field(entry, FIELD_2, &feature))
            return IRREGULAR;
        size_t number = find_key(parser, key, last + 1);
        if (!number && !parser->takes_new_keys) continue;
        if (!number && add_key(parser, key) != DONE) return NO_MEMORY;
        last = number ? number : key_count(parser);
        Status status = add_feature(lists_of(parser, last), feature, row, parser->growth);
        if (status != DONE) return status;
    }
    return DONE;
}

Status parse_records(Parser *parser, const Span *records, size_t count) {
    size_t total = 0, parsed = 0;
    for (size_t row = 0; row < count; row++) total += span_size(records[row]);
    for (size_t row = 0; row < count; row++) {
        if (row + RECORDS_AHEAD < count) prefetch(records[row + RECORDS_AHEAD]);
        Span record = records[row];
        if (!span_size(record) || sound_size(record) != span_size(record)) return IRREGULAR;
        if (!key_count(parser) && !parser->takes_new_keys) continue;
        parsed += span_size(record);
        parser->growth = (double)total / (double)parsed;
        Status status = parse_example(parser, (Span){record.start + HEADER_BYTES, record.end - FOOTER_BYTES}, row);
        if (status != DONE) return status;
    }
    return DONE;
}
