/* Vouches for an ordinary JPEG (ITU-T T.81: 8 bits, Huffman codes, one sequential scan) without making pixels.
 *
 * It follows the codes of every block, and accepts only a file whose last block ends where its data does.
 * It never says that a file is damaged: what it does not accept is left to libjpeg.
 */
#include <stdlib.h>

#include "kernel.h"

enum { SOF0 = 0xC0, SOF1 = 0xC1, DHT = 0xC4, RST0 = 0xD0, EOI = 0xD9, SOS = 0xDA, DQT = 0xDB, DRI = 0xDD };
enum { APP0 = 0xE0, APP15 = 0xEF, COM = 0xFE };
enum { TABLES = 4, MOST_COMPONENTS = 3, MOST_BLOCKS = 10, LONGEST_SIDE = 65500, COEFFICIENTS = 64 };
enum { SHORT_CODE = 10, LONGEST_CODE = 16, LONGEST_VALUE = 12 };
enum { SLACK = 256 }; /* More than one block's bytes and the 16 that are read ahead. */

/* What a code means: the bits that it and its value take, and by how many coefficients it moves on. */
typedef struct {
    uint8_t bits, advance;
} Step;

typedef struct {
    bool is_defined;
    Step short_codes[1 << SHORT_CODE]; /* By the next bits. 0 bits stands for a longer code. */
    int32_t end[LONGEST_CODE + 1];     /* For each length: the code after the last one, */
    int32_t base[LONGEST_CODE + 1];    /* and what to add to a code for its place in `steps`. */
    Step steps[256];
} Huffman;

typedef struct {
    Huffman tables[2][TABLES]; /* DC, and AC. */
    bool has_quantization[TABLES];
    Span components;       /* Three bytes each: id, sampling factors, quantization table. */
    size_t units, restart; /* Minimum coded units in all, and between two restart markers. */
    const Huffman *blocks[MOST_BLOCKS][2];
    size_t block_count; /* In one unit. */
} Decoder;

static size_t load16(const uint8_t *at) { return (size_t)at[0] << 8 | at[1]; }

/* The header. Each function takes the content of one segment. */

static bool read_quantization(Decoder *decoder, Span rest) {
    for (size_t size; span_size(rest); rest.start += size) {
        size = rest.start[0] & 0x10 ? 1 + 2 * COEFFICIENTS : 1 + COEFFICIENTS;
        if (rest.start[0] & ~0x13 || span_size(rest) < size) return false;
        decoder->has_quantization[rest.start[0] & 3] = true;
    }
    return true;
}

static bool read_huffman(Decoder *decoder, Span rest) {
    while (span_size(rest)) {
        if (span_size(rest) <= LONGEST_CODE || rest.start[0] & ~0x13) return false;
        bool is_ac = rest.start[0] & 0x10;
        Huffman *table = &decoder->tables[is_ac][rest.start[0] & 3];
        const uint8_t *counts = rest.start;
        rest.start += 1 + LONGEST_CODE;
        memset(table->short_codes, 0, sizeof table->short_codes);
        for (int length = 1, code = 0, place = 0; length <= LONGEST_CODE; length++, code *= 2) {
            table->base[length] = place - code;
            table->end[length] = code + counts[length];
            if (table->end[length] >= 1 << length || place + counts[length] > 256 || span_size(rest) < counts[length])
                return false;
            for (; code < table->end[length]; code++) {
                int zeros = *rest.start >> 4, value_bits = *rest.start++ & 15;
                if (value_bits > LONGEST_VALUE || (zeros && !is_ac)) return false;
                bool ends_block = is_ac && !value_bits && zeros != 15;
                Step step = {(uint8_t)(length + value_bits), (uint8_t)(ends_block ? COEFFICIENTS : zeros + 1)};
                table->steps[place++] = step;
                int spare = SHORT_CODE - length;
                for (int n = 0; spare >= 0 && n < 1 << spare; n++) table->short_codes[(code << spare) + n] = step;
            }
        }
        table->is_defined = true;
    }
    return true;
}

static bool read_frame(Decoder *decoder, Span frame, Jpeg *jpeg) {
    const uint8_t *at = frame.start;
    if (decoder->components.start || span_size(frame) < 6 || at[0] != 8 || (at[5] != 1 && at[5] != MOST_COMPONENTS) ||
        span_size(frame) != 6 + 3u * at[5])
        return false;
    jpeg->height = load16(at + 1);
    jpeg->width = load16(at + 3);
    decoder->components = (Span){at + 6, frame.end};
    return jpeg->height - 1 < LONGEST_SIDE && jpeg->width - 1 < LONGEST_SIDE;
}

static bool read_scan(Decoder *decoder, Span scan, const Jpeg *jpeg) {
    size_t count = span_size(decoder->components) / 3, unit_width = 8, unit_height = 8;
    if (!count || span_size(scan) != 4 + 2 * count || scan.start[0] != count || memcmp(scan.end - 3, "\0\x3F\0", 3))
        return false;
    for (size_t n = 0; n < count; n++) {
        const uint8_t *component = decoder->components.start + 3 * n, *choice = scan.start + 1 + 2 * n;
        size_t across = component[1] >> 4, down = component[1] & 15;
        if (choice[0] != component[0] || (n && component[0] <= component[-3]) || across - 1 > 1 || down - 1 > 1 ||
            component[2] >= TABLES || !decoder->has_quantization[component[2]] || choice[1] & ~0x33)
            return false;
        const Huffman *dc = &decoder->tables[0][choice[1] >> 4], *ac = &decoder->tables[1][choice[1] & 3];
        if (count == 1) across = down = 1; /* A lone component is coded block by block. */
        if (!dc->is_defined || !ac->is_defined || decoder->block_count + across * down > MOST_BLOCKS) return false;
        for (size_t block = 0; block < across * down; block++) {
            decoder->blocks[decoder->block_count][0] = dc;
            decoder->blocks[decoder->block_count++][1] = ac;
        }
        if (across == 2) unit_width = 16;
        if (down == 2) unit_height = 16;
    }
    decoder->units = ((jpeg->width - 1) / unit_width + 1) * ((jpeg->height - 1) / unit_height + 1);
    return true;
}

/* Read the segments up to the coded data, and leave `rest` there. */
static bool read_header(Decoder *decoder, Span *rest, Jpeg *jpeg) {
    for (;;) {
        const uint8_t *at = rest->start;
        if (span_size(*rest) < 4 || at[0] != 0xFF || load16(at + 2) < 2 || span_size(*rest) - 2 < load16(at + 2))
            return false;
        Span content = {at + 4, rest->start = at + 2 + load16(at + 2)};
        bool is_known = true;
        switch (at[1]) {
        case SOS: return read_scan(decoder, content, jpeg);
        case SOF0:
        case SOF1: is_known = read_frame(decoder, content, jpeg); break;
        case DQT: is_known = read_quantization(decoder, content); break;
        case DHT: is_known = read_huffman(decoder, content); break;
        case DRI: decoder->restart = (is_known = span_size(content) == 2) ? load16(content.start) : 0; break;
        case COM: break;
        default:
            is_known = at[1] >= APP0 && at[1] <= APP15;
            jpeg->has_metadata |= at[1] != APP0 || span_size(content) < 14;
        }
        if (!is_known) return false;
    }
}

/* The coded data */

/* Copy the data up to the next marker, without the zero that follows each 0xFF in it. Returns the copy's size. */
static size_t unstuff(Span *rest, uint8_t *out) {
    size_t size = 0;
    for (const uint8_t *mark; (mark = memchr(rest->start, 0xFF, span_size(*rest)));) {
        bool is_data = mark + 1 < rest->end && !mark[1];
        memcpy(out + size, rest->start, (size_t)(mark - rest->start) + is_data);
        size += (size_t)(mark - rest->start) + is_data;
        rest->start = mark + 2 * is_data;
        if (!is_data) break;
    }
    memset(out + size, 0, SLACK);
    return size;
}

typedef struct {
    uint64_t window; /* The next bits, from the top. */
    size_t count;    /* How many of them are sure. */
    const uint8_t *next;
} Bits;

/* Make at least 56 bits sure, which is enough for two codes with their values. */
static inline void refill(Bits *bits) {
    bits->window |= __builtin_bswap64(load64(bits->next)) >> bits->count;
    bits->next += (63 - bits->count) >> 3;
    bits->count |= 56;
}

enum { NO_CODE = 1000 };

/* Pass over one code and its value, and return its `advance`, or NO_CODE. */
static inline size_t skip_code(Bits *bits, const Huffman *table) {
    Step step = table->short_codes[bits->window >> (64 - SHORT_CODE)];
    for (int length = SHORT_CODE + 1; __builtin_expect(!step.bits, 0); length++) {
        if (length > LONGEST_CODE) return NO_CODE;
        int32_t code = (int32_t)(bits->window >> (64 - length));
        if (code < table->end[length]) step = table->steps[code + table->base[length]];
    }
    bits->window <<= step.bits;
    bits->count -= step.bits;
    return step.advance;
}

/* Tell whether the bytes are just so many units. */
static bool hold_units(const Decoder *decoder, const uint8_t *data, size_t size, size_t units) {
    Bits bits = {0, 0, data};
    size_t used = 0;
    while (units--) {
        for (size_t block = 0; block < decoder->block_count; block++) {
            const Huffman *ac = decoder->blocks[block][1];
            refill(&bits);
            size_t done = skip_code(&bits, decoder->blocks[block][0]);
            while ((done += skip_code(&bits, ac)) < COEFFICIENTS) {
                refill(&bits);
                if ((done += skip_code(&bits, ac)) >= COEFFICIENTS) break;
            }
            used = (size_t)(bits.next - data) - bits.count / 8;
            if (done >= NO_CODE || used > size) return false;
        }
    }
    return used == size;
}

static bool read_units(const Decoder *decoder, Span rest, uint8_t *buffer) {
    for (size_t left = decoder->units, restarts = 0; left; rest.start += 2) {
        size_t units = decoder->restart && decoder->restart < left ? decoder->restart : left;
        size_t size = unstuff(&rest, buffer);
        left -= units;
        if (span_size(rest) < 2 || load16(rest.start) != (0xFF00 | (left ? RST0 + restarts++ % 8 : EOI)) ||
            !hold_units(decoder, buffer, size, units))
            return false;
    }
    return true;
}

bool is_sound_jpeg(Span data, Jpeg *jpeg) {
    if (span_size(data) < 2 || load16(data.start) != 0xFFD8) return false;
    data.start += 2;
    Decoder decoder = {0};
    uint8_t *buffer = read_header(&decoder, &data, jpeg) ? malloc(span_size(data) + SLACK) : NULL;
    bool is_sound = buffer && read_units(&decoder, data, buffer);
    free(buffer);
    return is_sound;
}
