/* The native kernel: columns to framed tf.train.Example records and back, and quick ways through
 * the ordinary cases of CSV numbers and JPEG files.
 *
 * Only module.c knows Python. The other files work on plain memory, so they run without the GIL.
 */
#ifndef SHARDWRIGHT_KERNEL_H
#define SHARDWRIGHT_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernel copies numbers as they lie in memory, so it needs a little-endian machine."
#endif

/* A frame is the payload's length (8 bytes), its checksum (4), the payload, and its checksum (4). */
enum { LENGTH_BYTES = 8, HEADER_BYTES = 12, FOOTER_BYTES = 4, FRAME_BYTES = 16 };

/* Protobuf's tags for fields 1 and 2 with a length, and for the three lists of a tf.train.Feature. */
enum { FIELD_1 = 0x0A, FIELD_2 = 0x12, BYTES_LIST = 0x0A, FLOAT_LIST = 0x12, INT64_LIST = 0x1A };

typedef struct {
    const uint8_t *start, *end;
} Span;

static inline size_t span_size(Span span) { return (size_t)(span.end - span.start); }

static inline uint64_t load64(const uint8_t *at) {
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

/* crc32c.c */

/* Choose the CRC instructions, once, before any other call. Returns their name. */
const char *crc_setup(void);
/* Given the CRC32C of some bytes, return that of those and these. */
uint32_t extended_crc(uint32_t crc, const uint8_t *data, size_t size);
/* Return TFRecord's checksum of the bytes: their CRC32C, masked. */
uint32_t masked_crc(const uint8_t *data, size_t size);

/* encode.c */

/* How the elements of a sample are written. */
typedef enum { RAW, FLOATS, SIGNED, UNSIGNED, TEXT } Elements;

/* One key of the Example, with its values for all records. */
typedef struct {
    Span key;
    Elements elements;
    const uint8_t *values;
    size_t item_size;            /* Of one element. Not used for TEXT. */
    const int64_t *text_offsets; /* For TEXT: where each element starts in `values`. */
    const int64_t *offsets;      /* The first element of each sample, or NULL if all have one shape, of `width`. */
    size_t width;
    const uint8_t *present;      /* NULL if every record has the key. */
    int tensor_dtype;            /* If not 0, a sample is a TensorProto with `rank` axes from `shapes`. */
    const int64_t *shapes;
    size_t rank;
} Entry;

/* Put the framed length of each record in `lengths`. */
void measure_records(const Entry *entries, size_t count, int64_t *lengths, size_t records);
/* Write the framed records from `first` to before `stop`. `lengths` are those that measure_records gave. */
void encode_records(const Entry *entries, size_t count, const int64_t *lengths, size_t first, size_t stop, uint8_t *out);

/* decode.c */

/* Memory from malloc that grows. */
typedef struct {
    uint8_t *data;
    size_t size, capacity;
} Vector;

/* Append each position of a byte as int64. Returns false if memory ran out. */
bool find_byte(Span data, uint8_t byte, Vector *places);

/* One key's lists, from all records that have it. */
typedef struct {
    Span key;
    int kind;        /* The tag of the lists, or 0 while there is none. */
    Vector rows;     /* int64: the records that have it. */
    Vector counts;   /* int64: how many values each of them has. */
    Vector values;   /* float32, int64, or the bytes of all values. */
    Vector offsets;  /* int64, for bytes: where each value starts, and where the last one ends. */
    size_t seen_in;  /* The last record that named the key, from 1. */
    size_t next;     /* The next key in its hash bucket, from 1. */
} Lists;

enum { BUCKETS = 1024 };

/* Zero it before use. */
typedef struct {
    Vector lists;  /* Of Lists. */
    uint32_t buckets[BUCKETS];
    bool takes_new_keys;
    double growth;  /* All records' bytes over those parsed so far: by how much a vector will yet grow. */
} Parser;

/* IRREGULAR is damage, or a message that protobuf itself would have written otherwise. */
typedef enum { DONE, IRREGULAR, NO_MEMORY } Status;

/* Put in `bounds` where the records in `data` start and the last one ends, and return their number.
 * It stops at the first record that is not whole or has a wrong checksum, and after `most`. */
size_t find_sound_records(Span data, int64_t *bounds, size_t most);
/* Narrow each span, which holds several framed records, to the one that comes after `skips[row]` others.
 * It becomes empty if a header on the way is damaged. */
void skip_records(Span *spans, const int64_t *skips, size_t count);
Status add_key(Parser *parser, Span key);
/* Check each framed record, and add its values to the lists of their keys. */
Status parse_records(Parser *parser, const Span *records, size_t count);
void free_parser(Parser *parser);

/* numbers.c */

enum { MOST_MISSING = 63 };

static inline bool is_break(int byte) { return byte == '\n' || byte == '\r'; }

typedef struct {
    Span text; /* Whole rows, with a line break at the end. */
    uint8_t separator, decimal;
    int quote;                  /* -1 if there is none. */
    Span missing[MOST_MISSING]; /* The spellings of a missing cell. None holds a separator, quote or line break. */
    int missing_count;
} Csv;

enum { IS_OTHER = 1, HAS_MARK = 2, HAS_EXPONENT = 4, HAS_PLUS = 8, HAS_NEGATIVE = 16, HAS_NEGATIVE_ZERO = 32 };

/* What one column holds. Zero it before use. */
typedef struct {
    int64_t seen;    /* The flags above. With IS_OTHER, all else about the column is void. */
    int64_t missing; /* A bit for each spelling that occurs. */
    int64_t size;    /* The bytes of its numbers. */
} Summary;

/* Fill `values` column after column, with NaN for a missing cell. Returns false if every column IS_OTHER,
 * or if the text is not `rows` rows of `width` cells. */
bool parse_numbers(const Csv *csv, size_t rows, size_t width, Summary *summaries, double *values);

/* jpeg.c */

/* Zero it before use. */
typedef struct {
    size_t height, width;
    bool has_metadata; /* Segments such as EXIF, which were passed over. */
} Jpeg;

bool is_sound_jpeg(Span data, Jpeg *jpeg);

#endif
