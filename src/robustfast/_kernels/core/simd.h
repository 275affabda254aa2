/* A vector of doubles as wide as the CPU level allows. simd.pxd documents the functions. */
#pragma once

#ifndef LANES
#if defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX__)
#define LANES 4
#else
#define LANES 2
#endif
#endif

typedef double vec __attribute__((vector_size(8 * LANES)));
typedef double vec_unaligned __attribute__((vector_size(8 * LANES), aligned(8)));

#define FOR_LANES for (int k = 0; k < LANES; k++)

static inline vec load_double(const double *p) { return *(const vec_unaligned *)p; }
static inline void store(double *p, vec v) { *(vec_unaligned *)p = v; }
typedef float floats_unaligned __attribute__((vector_size(4 * LANES), aligned(4)));
static inline void store_float(float *p, vec v) {
    *(floats_unaligned *)p = __builtin_convertvector(v, floats_unaligned);
}
static inline vec broadcast(double x) { return x - (vec){0}; }

/* Without intrinsics, GCC splits these operations into half-width or scalar instructions. */
#if LANES == 8 && defined(__AVX512F__)
#include <immintrin.h>
static inline vec load_float(const float *p) { return _mm512_cvtps_pd(_mm256_loadu_ps(p)); }
static inline vec vec_max(vec a, vec b) { return _mm512_max_pd(a, b); }
static inline vec vec_min(vec a, vec b) { return _mm512_min_pd(a, b); }
#elif LANES == 4 && defined(__AVX__)
#include <immintrin.h>
static inline vec load_float(const float *p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }
static inline vec vec_max(vec a, vec b) { return _mm256_max_pd(a, b); }
static inline vec vec_min(vec a, vec b) { return _mm256_min_pd(a, b); }
#elif LANES == 2 && defined(__aarch64__)
#include <arm_neon.h>
static inline vec load_float(const float *p) { return vcvt_f64_f32(vld1_f32(p)); }
/* NEON's maximum and minimum instructions do not return `b` if an operand is NaN. */
static inline vec vec_max(vec a, vec b) { return vbslq_f64(vcgtq_f64(a, b), a, b); }
static inline vec vec_min(vec a, vec b) { return vbslq_f64(vcltq_f64(a, b), a, b); }
#else
static inline vec load_float(const float *p) { vec v; FOR_LANES v[k] = p[k]; return v; }
static inline vec vec_max(vec a, vec b) { FOR_LANES b[k] = a[k] > b[k] ? a[k] : b[k]; return b; }
static inline vec vec_min(vec a, vec b) { FOR_LANES b[k] = a[k] < b[k] ? a[k] : b[k]; return b; }
#endif

typedef long long lane_mask __attribute__((vector_size(8 * LANES)));

static inline vec mask_greater(vec a, vec b, vec value) {
    return (vec)((a > b) & (lane_mask)value);
}
static inline vec mask_equal(vec a, vec b, vec value) { return (vec)((a == b) & (lane_mask)value); }
static inline vec mask_between(vec v, vec low, vec high, vec value) {
    return (vec)(((v > low) & (high > v)) & (lane_mask)value);
}
static inline vec vec_or(vec a, vec b) { return (vec)((lane_mask)a | (lane_mask)b); }
static inline vec vec_abs(vec v) { return (vec)((lane_mask)v & ~(lane_mask)broadcast(-0.0)); }

static inline vec vec_clip(vec v, vec bound) { return vec_max(vec_min(v, bound), -bound); }
static inline vec vec_sqrt(vec v) { FOR_LANES v[k] = __builtin_sqrt(v[k]); return v; }

#if LANES == 4 && defined(__AVX2__)
/* Entry m is the permutation of 32-bit elements that moves the lanes in bit mask m to the front. */
#define PERMUTE(a, b, c, d) {2 * a, 2 * a + 1, 2 * b, 2 * b + 1, 2 * c, 2 * c + 1, 2 * d, 2 * d + 1}
static const __v8si compress_table[16] = {
    PERMUTE(0, 0, 0, 0), PERMUTE(0, 0, 0, 0), PERMUTE(1, 0, 0, 0), PERMUTE(0, 1, 0, 0),
    PERMUTE(2, 0, 0, 0), PERMUTE(0, 2, 0, 0), PERMUTE(1, 2, 0, 0), PERMUTE(0, 1, 2, 0),
    PERMUTE(3, 0, 0, 0), PERMUTE(0, 3, 0, 0), PERMUTE(1, 3, 0, 0), PERMUTE(0, 1, 3, 0),
    PERMUTE(2, 3, 0, 0), PERMUTE(0, 2, 3, 0), PERMUTE(1, 2, 3, 0), PERMUTE(0, 1, 2, 3),
};
#endif

static inline int store_partitioned(vec v, vec key, vec pivot, double *low, double *high) {
#if LANES == 8 && defined(__AVX512F__)
    __mmask8 is_less = _mm512_cmp_pd_mask(key, pivot, _CMP_LT_OQ);
    store(low, _mm512_maskz_compress_pd(is_less, v));
    store(high, _mm512_maskz_compress_pd(~is_less, v));
    return __builtin_popcount(is_less);
#elif LANES == 4 && defined(__AVX2__)
    int is_less = _mm256_movemask_pd(_mm256_cmp_pd(key, pivot, _CMP_LT_OQ));
    store(low, (vec)_mm256_permutevar8x32_ps((__m256)v, (__m256i)compress_table[is_less]));
    store(high, (vec)_mm256_permutevar8x32_ps((__m256)v, (__m256i)compress_table[is_less ^ 15]));
    return __builtin_popcount(is_less);
#elif LANES == 2 && defined(__aarch64__)
    /* Each output starts with lane 0 if that lane belongs to it, and with lane 1 otherwise. */
    uint64x2_t is_less = vcltq_f64(key, pivot), is_first_less = vdupq_laneq_u64(is_less, 0);
    vec swapped = vextq_f64(v, v, 1);
    store(low, vbslq_f64(is_first_less, v, swapped));
    store(high, vbslq_f64(is_first_less, swapped, v));
    return -vaddvq_s64(vreinterpretq_s64_u64(is_less));
#else
    int count = 0;
    FOR_LANES {
        low[count] = high[k - count] = v[k];
        count += key[k] < pivot[k];
    }
    return count;
#endif
}

static inline int store_between(vec v, vec low, vec high, double *out) {
    lane_mask outside = (v <= low) | (v >= high);
#if LANES == 4 && defined(__AVX2__)
    int inside = _mm256_movemask_pd((vec)outside) ^ 15;
    store(out, (vec)_mm256_permutevar8x32_ps((__m256)v, (__m256i)compress_table[inside]));
    return __builtin_popcount(inside);
#else
    double discarded[LANES];
    vec key = (vec)(~outside & (lane_mask)broadcast(-1));
    return store_partitioned(v, key, broadcast(0), out, discarded);
#endif
}

/* A vector comparison yields -1 in the lanes where it is true, so subtraction counts them. */
static inline lane_mask create_zero_counts(void) { return (lane_mask){0}; }
static inline lane_mask count_greater(lane_mask counts, vec a, vec b) { return counts - (a > b); }
static inline lane_mask count_at_most(lane_mask counts, vec a, vec b) { return counts - (a <= b); }
static inline lane_mask count_equal(lane_mask counts, vec a, vec b) { return counts - (a == b); }
static inline long long get_lane_count(lane_mask counts, int k) { return counts[k]; }
static inline long long sum_lane_counts(lane_mask counts) {
    long long total = 0;
    FOR_LANES total += counts[k];
    return total;
}
static inline vec select_if_less(lane_mask counts, long long limit, vec if_true, vec if_false) {
    lane_mask is_less = counts < limit;
    return (vec)((is_less & (lane_mask)if_true) | (~is_less & (lane_mask)if_false));
}
static inline lane_mask get_lane_indices(void) { lane_mask m; FOR_LANES m[k] = k; return m; }

static inline double reduce_max(vec v) {
    double maximum = v[0];
    FOR_LANES maximum = v[k] > maximum ? v[k] : maximum;
    return maximum;
}

static inline double reduce_sum(vec v) {
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int k = 0; k < half; k++) v[k] += v[k + half];
    return v[0];
}

static inline void store_reduced_sums(double *out, double offset, vec a, vec b, vec c, vec d) {
#if LANES == 4 && defined(__AVX__)
    vec ab = _mm256_unpacklo_pd(a, b) + _mm256_unpackhi_pd(a, b);
    vec cd = _mm256_unpacklo_pd(c, d) + _mm256_unpackhi_pd(c, d);
    store(out, offset + (_mm256_blend_pd(ab, cd, 12) + _mm256_permute2f128_pd(ab, cd, 33)));
#elif LANES == 2 && defined(__aarch64__)
    store(out, offset + vpaddq_f64(a, b));
    store(out + 2, offset + vpaddq_f64(c, d));
#else
    out[0] = offset + reduce_sum(a), out[1] = offset + reduce_sum(b);
    out[2] = offset + reduce_sum(c), out[3] = offset + reduce_sum(d);
#endif
}

static inline void scale_four(double *out, double factor, const double *values) {
    typedef double four __attribute__((vector_size(32), aligned(8)));
    *(four *)out = factor * *(const four *)values;
}
