#include "hub/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "os/cpu_features.h"

enum { BLOCK = 64 };

/* The first 32 bits of the fractions of the cube roots of the first 64 primes. */
static const uint32_t ROUND_CONSTANTS[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

static inline uint32_t rotate(uint32_t word, int right) {
    return word >> right | word << (32 - right);
}

static void read_words(const uint8_t *block, uint32_t words[16]) {
    for (int i = 0; i < 16; i++, block += 4)
        words[i] = (uint32_t)block[0] << 24 | block[1] << 16 | block[2] << 8 | block[3];
}

static void compress_sha256(uint32_t *state, const uint8_t *block) {
    uint32_t w[16];
    read_words(block, w);
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
    /* Unrolled, the shuffle of the eight variables costs nothing. */
#pragma GCC unroll 64
    for (int i = 0; i < 64; i++) {
        if (i >= 16) {
            uint32_t far = w[(i - 15) & 15], near = w[(i - 2) & 15];
            w[i & 15] += (rotate(far, 7) ^ rotate(far, 18) ^ far >> 3) + w[(i - 7) & 15] +
                         (rotate(near, 17) ^ rotate(near, 19) ^ near >> 10);
        }
        uint32_t t1 = h + ROUND_CONSTANTS[i] + w[i & 15] + (g ^ (e & (f ^ g))) +
                      (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25));
        uint32_t t2 = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + (b ^ ((a ^ b) & (b ^ c)));
        h = g, g = f, f = e, e = d + t1;
        d = c, c = b, b = a, a = t1 + t2;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d;
    state[4] += e, state[5] += f, state[6] += g, state[7] += h;
}

#if defined(__x86_64__)
#include <immintrin.h>

/* The instructions keep the state as the lanes F E B A and H G D C, and take two rounds at once. */
__attribute__((target("sha,sse4.1"))) static void compress_sha256_x86(uint32_t *state,
                                                                      const uint8_t *block) {
    const __m128i big_endian = _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12);
    __m128i *halves = (__m128i *)state;
    __m128i badc = _mm_shuffle_epi32(_mm_loadu_si128(halves), 0xb1);
    __m128i fehg = _mm_shuffle_epi32(_mm_loadu_si128(halves + 1), 0xb1);
    const __m128i old_feba = _mm_unpacklo_epi64(fehg, badc),
                  old_hgdc = _mm_unpackhi_epi64(fehg, badc);
    __m128i feba = old_feba, hgdc = old_hgdc, w[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++) {
        if (i < 4) {
            w[i] = _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)block + i), big_endian);
        } else {
            __m128i far = _mm_sha256msg1_epu32(w[i - 4], w[i - 3]);
            __m128i seven_back = _mm_alignr_epi8(w[i - 1], w[i - 2], 4);
            w[i] = _mm_sha256msg2_epu32(_mm_add_epi32(far, seven_back), w[i - 1]);
        }
        __m128i keyed = _mm_add_epi32(w[i], _mm_loadu_si128((const __m128i *)ROUND_CONSTANTS + i));
        hgdc = _mm_sha256rnds2_epu32(hgdc, feba, keyed);
        feba = _mm_sha256rnds2_epu32(feba, hgdc, _mm_unpackhi_epi64(keyed, keyed));
    }
    feba = _mm_add_epi32(feba, old_feba);
    hgdc = _mm_add_epi32(hgdc, old_hgdc);
    _mm_storeu_si128(halves, _mm_shuffle_epi32(_mm_unpackhi_epi64(feba, hgdc), 0xb1));
    _mm_storeu_si128(halves + 1, _mm_shuffle_epi32(_mm_unpacklo_epi64(feba, hgdc), 0xb1));
}
#else
#define compress_sha256_x86 NULL /* no other processor has CPU_SHA */
#endif

static uint32_t sha1_mix(int round, uint32_t b, uint32_t c, uint32_t d) {
    if (round < 20) return (d ^ (b & (c ^ d))) + 0x5a827999;
    if (round < 40) return (b ^ c ^ d) + 0x6ed9eba1;
    if (round < 60) return (c ^ ((b ^ c) & (c ^ d))) + 0x8f1bbcdc;
    return (b ^ c ^ d) + 0xca62c1d6;
}

static void compress_sha1(uint32_t *state, const uint8_t *block) {
    uint32_t w[80];
    read_words(block, w);
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3], e = state[4];
    for (int i = 0; i < 80; i++) {
        if (i >= 16) w[i] = rotate(w[i - 3] ^ w[i - 8] ^ w[i - 14] ^ w[i - 16], 31);
        uint32_t next = rotate(a, 27) + sha1_mix(i, b, c, d) + e + w[i];
        e = d, d = c, c = rotate(b, 2), b = a, a = next;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d, state[4] += e;
}

digest digest_sha256(unsigned features) {
    return (digest){.compress = features & CPU_SHA ? compress_sha256_x86 : compress_sha256,
                    .digits = SHA256_DIGITS,
                    .state = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f,
                              0x9b05688c, 0x1f83d9ab, 0x5be0cd19}};
}

digest digest_git_blob(uint64_t size) {
    digest hash = {.compress = compress_sha1,
                   .digits = SHA1_DIGITS,
                   .state = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0}};
    char header[32];
    snprintf(header, sizeof header, "blob %" PRIu64, size);
    digest_add(&hash, header, strlen(header) + 1);
    return hash;
}

void digest_add(digest *hash, const void *data, size_t size) {
    for (const uint8_t *at = data; size;) {
        size_t held = hash->size % BLOCK, taken = MIN(size, BLOCK - held);
        if (taken < BLOCK) memcpy(hash->pending + held, at, taken);
        if (held + taken == BLOCK) hash->compress(hash->state, held ? hash->pending : at);
        hash->size += taken;
        at += taken;
        size -= taken;
    }
}

hex_digest digest_finish(digest hash) {
    uint8_t tail[BLOCK + 8] = {0x80};
    size_t padding = BLOCK - (hash.size + 8) % BLOCK;
    for (size_t i = 0; i < 8; i++) tail[padding + i] = (uint8_t)(hash.size * 8 >> (56 - 8 * i));
    digest_add(&hash, tail, padding + 8);
    hex_digest out = {""};
    for (int i = 0; i < hash.digits; i++)
        out.text[i] = "0123456789abcdef"[hash.state[i / 8] >> (28 - i % 8 * 4) & 15];
    return out;
}

bool is_hex_digest(const char *text, size_t digits) {
    return text && strspn(text, "0123456789abcdef") == digits && text[digits] == '\0';
}
