/* Parses those columns of CSV text that hold only ordinary numbers and missing cells.
 *
 * An ordinary number is [sign] digits [mark digits] [e [sign] digits], below 2^53 in size, with no leading
 * zero. It gives the nearest float64. Other columns are only marked, and left to transforms/sources/csv/cells.py.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __SSE2__
#include <emmintrin.h>
#define LOAD(address) _mm_loadu_si128((const void *)(address))
#define EACH(byte) _mm_set1_epi8((char)(byte))
#endif

#include "kernel.h"

enum { MOST_DIGITS = 19, EXACT_POWERS = 22, POWERS_OF_FIVE = 27, LONGEST_NUMBER = 64 };
#define EXACT_IN_FLOAT (UINT64_C(1) << 53)
#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

static const double POWERS[EXACT_POWERS + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                                                1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
static const uint64_t WHOLE_POWERS[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000};

static inline bool is_digit(uint8_t byte) { return (uint8_t)(byte - '0') < 10; }

/* The text ends with a line break, so every loop over the bytes of a cell ends within it. */
static inline bool ends_cell(const Csv *csv, uint8_t byte) { return byte == csv->separator || is_break(byte); }

/* Append the digits at `at` to a number, which wraps around if they are too many. Returns their end. */
static inline const uint8_t *add_digits(const uint8_t *at, uint64_t *number) {
    for (; is_digit(*at); at++) *number = *number * 10 + (*at - '0');
    return at;
}

/* The same for a word's leading digits, with no branch. Returns how many there are. */
static inline size_t add_word(uint64_t word, uint64_t *number) {
    word ^= EACH_BYTE('0');
    uint64_t others = ((word + EACH_BYTE(0x76)) | word) & EACH_BYTE(0x80);
    size_t count = (size_t)(__builtin_ctzll(others >> 7 | UINT64_C(1) << 63) + 1) / 8;
    word = word << (32 - 4 * count) << (32 - 4 * count);
    word = (word * 10 + (word >> 8)) & UINT64_C(0x00FF00FF00FF00FF);
    word = (word * 100 + (word >> 16)) & UINT64_C(0x0000FFFF0000FFFF);
    *number = *number * WHOLE_POWERS[count] + (uint32_t)(word * 10000 + (word >> 32));
    return count;
}

/* The same for the digits after the mark. Their count varies, so a branch on it would often be mispredicted. */
static inline const uint8_t *add_fraction(const uint8_t *at, const uint8_t *end, uint64_t *number) {
    if (end - at > 16) {
        size_t count = add_word(load64(at), number);
        at += count + add_word(load64(at + 8) & -(uint64_t)(count / 8), number);
    }
    return add_digits(at, number);
}

/* Return the float nearest to digits / 10^places, which is digits / 5^places / 2^places. */
static double divide_exactly(uint64_t digits, int places) {
    uint64_t divisor = 1;
    for (uint64_t power = 5, left = (uint64_t)places; left; power *= power, left /= 2) divisor *= left & 1 ? power : 1;
    int shift = 63 + __builtin_clzll(digits) - __builtin_clzll(divisor); /* For a quotient of 63 or 64 bits. */
    unsigned __int128 dividend = (unsigned __int128)digits << shift;
    uint64_t quotient = (uint64_t)(dividend / divisor), bits = (uint64_t)(1023 - shift - places) << 52;
    double scale;
    memcpy(&scale, &bits, sizeof scale);
    /* A remainder sets the lowest bit, so that the conversion does not take it for a tie. */
    return (double)(quotient | ((unsigned __int128)quotient * divisor != dividend)) * scale;
}

/* Ask the C library. It gets no decimal mark, since it would expect that of the locale. */
static double convert_slowly(Span mantissa, int exponent) {
    char text[LONGEST_NUMBER + 16], *out = text;
    for (; mantissa.start < mantissa.end; mantissa.start++)
        if (is_digit(*mantissa.start)) *out++ = (char)*mantissa.start;
    snprintf(out, 16, "e%d", exponent);
    return strtod(text, NULL);
}

/* Parse the number at `at` and return its end, or NULL if there is no ordinary one. */
__attribute__((noinline)) static const uint8_t *parse_number(const Csv *csv, const uint8_t *at, double *value, int64_t *seen) {
    uint64_t is_negative = *at == '-', is_plus = *at == '+', digits = 0, bits;
    const uint8_t *start = at + (is_negative | is_plus);
    if (!is_digit(*start)) return NULL;
    if (start[1] == csv->decimal) { /* The usual case, and it saves the next load from waiting for a loop. */
        digits = *start - '0';
        at = start + 1;
    } else if (at = add_digits(start, &digits), *start == '0' && at - start > 1) {
        return NULL;
    }
    ptrdiff_t count = at - start, exponent = 0;
    *seen = (int64_t)(is_plus * HAS_PLUS);
    if (*at == csv->decimal) {
        const uint8_t *fraction = at + 1;
        at = add_fraction(fraction, csv->text.end, &digits);
        exponent = fraction - at;
        count -= exponent;
        *seen |= HAS_MARK;
    }
    Span mantissa = {start, at};
    if (count >= LONGEST_NUMBER) return NULL;
    if ((*at | 0x20) == 'e') {
        uint64_t power = 0;
        const uint8_t *sign = at + 1, *first = sign + (*sign == '-' || *sign == '+');
        if (at = add_digits(first, &power), at == first || at - first > 4) return NULL;
        exponent += *sign == '-' ? -(ptrdiff_t)power : (ptrdiff_t)power;
        *seen |= HAS_EXPONENT | (*sign == '+' ? HAS_PLUS : 0);
    }
    for (; count > MOST_DIGITS && start < mantissa.end && (*start == '0' || *start == csv->decimal); start++)
        count -= *start == '0';
    double size;
    if (count > MOST_DIGITS || exponent > 0 || exponent < -POWERS_OF_FIVE)
        size = convert_slowly(mantissa, (int)exponent);
    else if (digits < EXACT_IN_FLOAT && exponent >= -EXACT_POWERS)
        size = (double)(int64_t)digits / POWERS[-exponent]; /* Both are exact, so it is rounded once. */
    else
        size = digits ? divide_exactly(digits, (int)-exponent) : 0;
    if (size >= (double)EXACT_IN_FLOAT) return NULL;
    memcpy(&bits, &size, sizeof bits);
    *seen |= (int64_t)(is_negative * (bits ? HAS_NEGATIVE : HAS_NEGATIVE_ZERO));
    bits |= is_negative << 63;
    memcpy(value, &bits, sizeof bits);
    return at;
}

/* Do the same in half the time for a number of up to 15 bytes. Returns NULL for any other cell. */
static inline const uint8_t *parse_short_number(const Csv *csv, const uint8_t *at, double *value, int64_t *seen) {
#ifdef __SSE2__
    static const uint8_t KEEP_LAST[32] = {[16] = 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15};
    static const double SIGNS[2] = {1, -1};
    if (at - csv->text.start < 16 || csv->text.end - at <= 16) return NULL;
    /* The end is found first and by itself, since the next cell waits for nothing else. */
    __m128i bytes = LOAD(at), are_digits = _mm_cmplt_epi8(_mm_add_epi8(bytes, EACH(128 - '0')), EACH(10 - 128));
    __m128i ends = _mm_cmpeq_epi8(bytes, EACH(csv->separator)) | _mm_cmplt_epi8(bytes, EACH('\r' + 1));
    size_t size = (size_t)__builtin_ctz((unsigned)_mm_movemask_epi8(ends) | 1 << 15), is_negative = *at == '-';
    unsigned others = ~(unsigned)_mm_movemask_epi8(are_digits) - (unsigned)is_negative;
    size_t mark = (size_t)__builtin_ctz(others), has_mark = at[mark] == csv->decimal, whole = mark - is_negative;
    if ((size_t)__builtin_ctz(others & (others - (unsigned)has_mark)) != size || !ends_cell(csv, at[size]) ||
        whole - 1 > (size_t)(at[is_negative] != '0') * 15)
        return NULL;
    /* The 16 bytes up to the end, where those before the mark move up to take its place. */
    size_t places = size - mark - has_mark;
    __m128i fraction = LOAD(KEEP_LAST + places), before = LOAD(KEEP_LAST + places + whole) ^ fraction;
    __m128i sums = (LOAD(at + size - 16) & fraction) | (LOAD(at + size - 16 - has_mark) & before);
    sums = _mm_srli_epi16(_mm_mullo_epi16(sums, _mm_set1_epi16(10 << 8 | 1)), 8); /* Of 2 digits each, */
    sums = _mm_madd_epi16(sums, _mm_set1_epi32(1 << 16 | 100));                   /* of 4, */
    sums = _mm_madd_epi16(_mm_packs_epi32(sums, sums), _mm_set1_epi32(1 << 16 | 10000)); /* and of 8. */
    int64_t digits = (sums[0] & UINT32_MAX) * 100000000 + (sums[0] >> 32);
    *value = (double)digits / POWERS[places] * SIGNS[is_negative];
    *seen = (int64_t)(has_mark * HAS_MARK | is_negative * (digits ? HAS_NEGATIVE : HAS_NEGATIVE_ZERO));
    return at + size;
#else
    return NULL;
#endif
}

/* Return the number of the spelling of "missing" that the cell has, or -1. */
static int find_missing(const Csv *csv, const uint8_t *at) {
    for (int number = 0; number < csv->missing_count; number++) {
        Span word = csv->missing[number];
        if (span_size(word) < (size_t)(csv->text.end - at) && ends_cell(csv, at[span_size(word)]) &&
            !memcmp(at, word.start, span_size(word)))
            return number;
    }
    return -1;
}

static const uint8_t *skip_cell(const Csv *csv, const uint8_t *at) {
    while (*at == csv->quote) { /* A doubled quote is passed as the end of one part and the start of the next. */
        if (!(at = memchr(at + 1, csv->quote, (size_t)(csv->text.end - at - 1)))) return NULL;
        at++;
    }
    while (!ends_cell(csv, *at)) at++;
    return at;
}

bool parse_numbers(const Csv *given, size_t rows, size_t width, Summary *summaries, double *values) {
    const Csv csv = *given; /* A copy that the compiler knows no store to change. */
    const uint8_t *at = csv.text.start;
    bool may_be_missing[256] = {0}; /* By a cell's first byte. */
    for (int number = 0; number < csv.missing_count; number++)
        may_be_missing[span_size(csv.missing[number]) ? *csv.missing[number].start : csv.separator] = true;
    may_be_missing['\n'] = may_be_missing['\r'] = true;
    for (size_t row = 0, left = width; row < rows; row++) {
        while (at < csv.text.end && is_break(*at)) at++;
        if (at == csv.text.end) return false;
        for (size_t column = 0; column < width; column++) {
            Summary *summary = &summaries[column];
            double *value = &values[column * rows + row];
            const uint8_t *end;
            int64_t seen;
            int missing;
            if (summary->seen & IS_OTHER) {
                end = skip_cell(&csv, at);
            } else if (may_be_missing[*at] && (missing = find_missing(&csv, at)) >= 0) {
                end = at + span_size(csv.missing[missing]);
                summary->missing |= INT64_C(1) << missing;
                *value = NAN;
            } else if ((end = parse_short_number(&csv, at, value, &seen)) ||
                       ((end = parse_number(&csv, at, value, &seen)) && ends_cell(&csv, *end))) {
                summary->seen |= seen;
                summary->size += end - at;
            } else {
                if (!--left) return false;
                summary->seen |= IS_OTHER;
                end = skip_cell(&csv, at);
            }
            if (!end || (*end == csv.separator) != (column + 1 < width)) return false;
            at = end + 1;
        }
    }
    while (at < csv.text.end && is_break(*at)) at++;
    return at == csv.text.end;
}
