// The operations on a register of floats that differ between AVX-512 and AVX2. The compiler's flags choose a set.

#include <immintrin.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))

#ifdef __AVX512F__

typedef __m512 Floats;
typedef __mmask16 Lanes;
enum { LANES = 16, TILE_REGISTERS = 4 };  // six rows of sums then take 24 of the 32 registers
#define FOR_FLOATS(operation) _mm512_##operation##_ps

INLINE Lanes first_lanes(int64_t count) { return count <= 0 ? 0 : (1 << (count < LANES ? count : LANES)) - 1; }
INLINE Floats load(Lanes lanes, const float *from) { return _mm512_maskz_loadu_ps(lanes, from); }
INLINE void store(float *to, Lanes lanes, Floats x) { _mm512_mask_storeu_ps(to, lanes, x); }
INLINE Floats rounded(Floats x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE Floats times_two_to(Floats x, Floats whole) { return _mm512_scalef_ps(x, whole); }
INLINE Floats where_positive(Floats test, Floats x) { return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(test, (Floats){0}, _CMP_NLE_UQ), x); }

INLINE void interleave(Floats a, Floats b, Floats pair[2]) {
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    pair[0] = _mm512_permutex2var_ps(a, low, b);
    pair[1] = _mm512_permutex2var_ps(a, _mm512_add_epi32(low, _mm512_set1_epi32(LANES / 2)), b);
}

#else

typedef __m256 Floats;
typedef int Lanes;  // a count, because AVX2's masked moves are too slow to use for a whole register
enum { LANES = 8, TILE_REGISTERS = 2 };  // six rows of sums then take 12 of the 16 registers
#define FOR_FLOATS(operation) _mm256_##operation##_ps

INLINE Lanes first_lanes(int64_t count) { return count < LANES ? count : LANES; }
INLINE __m256i mask_of(Lanes lanes) { return _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)); }
INLINE Floats load(Lanes lanes, const float *from) { return lanes == LANES ? _mm256_loadu_ps(from) : lanes > 0 ? _mm256_maskload_ps(from, mask_of(lanes)) : (Floats){0}; }
INLINE void store(float *to, Lanes lanes, Floats x) {
    if (lanes == LANES) _mm256_storeu_ps(to, x);
    else if (lanes > 0) _mm256_maskstore_ps(to, mask_of(lanes), x);
}
INLINE Floats rounded(Floats x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT); }
// This adds to the exponent's bits, so the result must be a normal number.
INLINE Floats times_two_to(Floats x, Floats whole) { return (Floats)_mm256_add_epi32((__m256i)x, _mm256_slli_epi32(_mm256_cvtps_epi32(whole), 23)); }
INLINE Floats where_positive(Floats test, Floats x) { return _mm256_and_ps(_mm256_cmp_ps(test, (Floats){0}, _CMP_NLE_UQ), x); }

INLINE void interleave(Floats a, Floats b, Floats pair[2]) {
    const Floats low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    pair[0] = _mm256_permute2f128_ps(low, high, 0x20);
    pair[1] = _mm256_permute2f128_ps(low, high, 0x31);
}

#endif

// With a NaN as their second argument, these return it.
INLINE Floats at_least(float bound, Floats x) { return FOR_FLOATS(max)(FOR_FLOATS(set1)(bound), x); }
INLINE Floats at_most(float bound, Floats x) { return FOR_FLOATS(min)(FOR_FLOATS(set1)(bound), x); }
