/* CRC32C, with the processor's instructions where it has them. */
#include "kernel.h"

#if defined(CRC_BY_TABLE) /* For tests of what older processors run. */
#elif defined(__x86_64__)
#include <immintrin.h>
#if !defined(CRC_WITHOUT_FOLDING) && (__GNUC__ >= 11 || __clang_major__ >= 19)
#define FOLDING "vpclmulqdq"
#endif
#define HARDWARE "sse4.2"
#define WITH_HARDWARE __attribute__((target("sse4.2")))
#define HAS_HARDWARE() __builtin_cpu_supports("sse4.2")
#define ADD_WORD(crc, word) ((uint32_t)_mm_crc32_u64(crc, word))
#define ADD_BYTE _mm_crc32_u8
#elif defined(__aarch64__) && (defined(__linux__) || defined(__APPLE__))
#define HARDWARE "armv8-crc"
#ifdef __APPLE__
#define HAS_HARDWARE() true
#else
#include <sys/auxv.h>
#define HAS_HARDWARE() (getauxval(AT_HWCAP) & HWCAP_CRC32)
#endif
#ifdef __clang__
#define WITH_HARDWARE __attribute__((target("crc")))
#define ADD_WORD __builtin_arm_crc32cd
#define ADD_BYTE __builtin_arm_crc32cb
#else
#define WITH_HARDWARE __attribute__((target("+crc")))
#define ADD_WORD __builtin_aarch64_crc32cx
#define ADD_BYTE __builtin_aarch64_crc32cb
#endif
#endif

#define POLYNOMIAL 0x82F63B78u
#define MASK_DELTA 0xA282EAD8u
enum { LANE = 256 };

/* [n][b] is the register after byte b and n zero bytes. */
static uint32_t after_byte[8][256];
static uint32_t (*extend)(uint32_t crc, const uint8_t *data, size_t size);

static uint32_t extend_by_table(uint32_t crc, const uint8_t *data, size_t size) {
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word = load64(data) ^ crc;
        crc = 0;
        for (int n = 0; n < 8; n++) crc ^= after_byte[7 - n][word >> 8 * n & 0xFF];
    }
    for (; size; size--) crc = crc >> 8 ^ after_byte[0][(crc ^ *data++) & 0xFF];
    return crc;
}

#ifdef HARDWARE
/* [n][b] is what LANE zero bytes make of a register whose byte n is b. */
static uint32_t after_lane[4][256];

static inline uint32_t skip_lane(uint32_t crc) {
    return after_lane[0][crc & 0xFF] ^ after_lane[1][crc >> 8 & 0xFF] ^ after_lane[2][crc >> 16 & 0xFF] ^
           after_lane[3][crc >> 24];
}

WITH_HARDWARE static uint32_t extend_by_hardware(uint32_t crc, const uint8_t *data, size_t size) {
    /* The instruction takes three cycles but can start in each, so three lanes run side by side. */
    for (; size >= 3 * LANE; data += 3 * LANE, size -= 3 * LANE) {
        uint32_t second = 0, third = 0;
        for (size_t at = 0; at < LANE; at += 8) {
            crc = ADD_WORD(crc, load64(data + at));
            second = ADD_WORD(second, load64(data + LANE + at));
            third = ADD_WORD(third, load64(data + 2 * LANE + at));
        }
        crc = skip_lane(skip_lane(crc) ^ second) ^ third;
    }
    for (; size >= 8; data += 8, size -= 8) crc = ADD_WORD(crc, load64(data));
    for (; size; size--) crc = ADD_BYTE(crc, *data++);
    return crc;
}
#endif

#ifdef FOLDING
/* Carry-less multiplication moves 16 bytes on by a fixed distance without changing the CRC, so the data can be
 * folded onto its last bytes, several times as fast as the CRC instruction takes it. */
#define WITH_FOLDING __attribute__((target("avx2,vpclmulqdq,sse4.2")))
enum { VECTOR = 32, VECTORS = 4, STRIDE = VECTOR * VECTORS };
static uint64_t by_stride[2], by_vector[2]; /* The factors for the two halves of 16 bytes. */

static void find_factors(uint64_t factors[2], size_t distance) {
    for (size_t half = 0; half < 2; half++) {
        uint32_t power = 0x80000000u; /* The polynomial 1. */
        for (size_t n = 8 * distance + 31 - 64 * half; n; n--) power = power >> 1 ^ (power & 1 ? POLYNOMIAL : 0);
        factors[half] = power;
    }
}

WITH_FOLDING static inline __m256i fold(__m256i earlier, const uint64_t factors[2], __m256i later) {
    __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)factors));
    return _mm256_clmulepi64_epi128(earlier, both, 0x00) ^ _mm256_clmulepi64_epi128(earlier, both, 0x11) ^ later;
}

WITH_FOLDING static uint32_t extend_by_folding(uint32_t crc, const uint8_t *data, size_t size) {
    if (size >= STRIDE) {
        __m256i lanes[VECTORS];
        for (int n = 0; n < VECTORS; n++) lanes[n] = _mm256_loadu_si256((const void *)(data + n * VECTOR));
        lanes[0] ^= _mm256_set_epi64x(0, 0, 0, crc);
        for (data += STRIDE, size -= STRIDE; size >= STRIDE; data += STRIDE, size -= STRIDE)
            for (int n = 0; n < VECTORS; n++)
                lanes[n] = fold(lanes[n], by_stride, _mm256_loadu_si256((const void *)(data + n * VECTOR)));
        __m256i last = lanes[0];
        for (int n = 1; n < VECTORS; n++) last = fold(last, by_vector, lanes[n]);
        for (; size >= VECTOR; data += VECTOR, size -= VECTOR)
            last = fold(last, by_vector, _mm256_loadu_si256((const void *)data));
        crc = 0;
        for (int n = 0; n < 4; n++) crc = ADD_WORD(crc, (uint64_t)last[n]);
    }
    for (; size >= 8; data += 8, size -= 8) crc = ADD_WORD(crc, load64(data));
    for (; size; size--) crc = ADD_BYTE(crc, *data++);
    return crc;
}
#endif

const char *crc_setup(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int n = 0; n < 8; n++) {
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? POLYNOMIAL : 0);
            after_byte[n][byte] = crc;
        }
    }
#ifdef FOLDING
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports(FOLDING)) {
        find_factors(by_stride, STRIDE);
        find_factors(by_vector, VECTOR);
        extend = extend_by_folding;
        return FOLDING;
    }
#endif
#ifdef HARDWARE
    if (HAS_HARDWARE()) {
        static const uint8_t zeros[LANE];
        extend = extend_by_hardware;
        for (int n = 0; n < 4; n++)
            for (uint32_t byte = 0; byte < 256; byte++) after_lane[n][byte] = extend(byte << 8 * n, zeros, LANE);
        return HARDWARE;
    }
#endif
    extend = extend_by_table;
    return "table";
}

uint32_t extended_crc(uint32_t crc, const uint8_t *data, size_t size) { return ~extend(~crc, data, size); }

uint32_t masked_crc(const uint8_t *data, size_t size) {
    uint32_t crc = extended_crc(0, data, size);
    return (crc >> 15 | crc << 17) + MASK_DELTA;
}
