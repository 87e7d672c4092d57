/* Vector types, and the few operations on them that C's operators lack.
   `vec` holds LANES doubles, and `wide_vec` holds FLOAT_LANES floats in the same register. */
#include <math.h>
#include <stdint.h>

#if (defined(__GNUC__) || defined(__clang__)) && !defined(GDFAST_NO_VECTORS)
  #if defined(__AVX512F__)
    #include <immintrin.h>
    #define LANES 8
    #define EVENS 0, 2, 4, 6, 8, 10, 12, 14
    #define ODDS 1, 3, 5, 7, 9, 11, 13, 15
    #define load_floats(p) _mm512_cvtps_pd(_mm256_loadu_ps(p))
    #define load_some_doubles(p, n) _mm512_maskz_loadu_pd((1 << (n)) - 1, p)
    #define load_some_floats(p, n) _mm512_cvtps_pd(_mm256_maskz_loadu_ps((1 << (n)) - 1, p))
    #define vec_fma _mm512_fmadd_pd
    #define vec_sqrt _mm512_sqrt_pd
    #define vec_min _mm512_min_pd
    #define vec_max _mm512_max_pd
  #elif defined(__AVX2__)
    #include <immintrin.h>
    #define LANES 4
    #define EVENS 0, 2, 4, 6
    #define ODDS 1, 3, 5, 7
    #define load_floats(p) _mm256_cvtps_pd(_mm_loadu_ps(p))
    #define load_some_doubles(p, n) _mm256_maskload_pd(p, (__m256i)((mask){0, 1, 2, 3} < (n)))
    #define load_some_floats(p, n) _mm256_cvtps_pd(_mm_maskload_ps(p, (__m128i)((__v4si){0, 1, 2, 3} < (int)(n))))
    #define vec_fma _mm256_fmadd_pd
    #define vec_sqrt _mm256_sqrt_pd
    #define vec_min _mm256_min_pd
    #define vec_max _mm256_max_pd
    #define add_neighbours(a, b) (shuffle(a, b, 0, 4, 2, 6) + shuffle(a, b, 1, 5, 3, 7))
    #define add_halves(a, b) (shuffle(a, b, 0, 1, 4, 5) + shuffle(a, b, 2, 3, 6, 7))
  #else
    #define LANES 2
    #define EVENS 0, 2
    #define ODDS 1, 3
    #define load_floats(p) ((vec){(p)[0], (p)[1]})
    #define load_some_doubles(p, n) ((vec){(n) ? (p)[0] : 0, 0})
    #define load_some_floats load_some_doubles
    #define vec_fma(a, b, c) ((vec){fma((a)[0], (b)[0], (c)[0]), fma((a)[1], (b)[1], (c)[1])})
    #define vec_sqrt(a) ((vec){sqrt((a)[0]), sqrt((a)[1])})
  #endif
  #define FLOAT_LANES (2 * LANES)
  #define VECTOR(bytes) __attribute__((vector_size(bytes), aligned(4), may_alias))
  typedef double vec VECTOR(8 * LANES);
  typedef int64_t mask VECTOR(8 * LANES);
  typedef float wide_vec VECTOR(8 * LANES);
  typedef float narrow_vec VECTOR(4 * LANES);
  #if defined(__clang__)
    #define shuffle(a, b, ...) __builtin_shufflevector((vec)(a), (vec)(b), __VA_ARGS__)
  #else
    #define shuffle(a, b, ...) __builtin_shuffle((vec)(a), (vec)(b), (mask){__VA_ARGS__})
  #endif
  #define evens(a, b) shuffle(a, b, EVENS)
  #define odds(a, b) shuffle(a, b, ODDS)
  #define splat(x) ((double)(x) - (vec){0})
  #define first_lane(v) ((v)[0])
  #define store_floats(p, v) (*(narrow_vec *)(p) = __builtin_convertvector(v, narrow_vec))
  #define where_less(a, b, yes, no) ((vec)(((mask)((a) < (b)) & (mask)(yes)) | (~(mask)((a) < (b)) & (mask)(no))))
  #define where_equal(a, b, yes, no) ((vec)(((mask)((a) == (b)) & (mask)(yes)) | (~(mask)((a) == (b)) & (mask)(no))))
  typedef uint64_t bits VECTOR(8 * LANES);
  #define shift_to_exponent(v) ((vec)((bits)(v) << 52))
  #define exponent_of(v) ((vec)((bits)(v) >> 52 | 0x4330000000000000) - (0x1p52 + 1023))
  #define prefetch(p) __builtin_prefetch(p)
  #define prefetch_far(p) __builtin_prefetch(p, 0, 2)
  /* Register tiles are small arrays indexed by constants, which they are only once inlined. */
  #undef CYTHON_INLINE
  #define CYTHON_INLINE inline __attribute__((always_inline))
#else
  #define LANES 1
  #define FLOAT_LANES 1
  typedef double vec;
  typedef float wide_vec;
  #define load_floats(p) ((double)*(p))
  #define load_some_doubles(p, n) 0.0
  #define load_some_floats(p, n) 0.0
  #define vec_fma fma
  #define vec_sqrt sqrt
  #define evens(a, b) (a)
  #define odds(a, b) (b)
  #define splat(x) ((double)(x))
  #define first_lane(v) (v)
  #define store_floats(p, v) (*(p) = (float)(v))
  #define where_less(a, b, yes, no) ((a) < (b) ? (yes) : (no))
  #define where_equal(a, b, yes, no) ((a) == (b) ? (yes) : (no))
  #define shift_to_exponent(v) ((v) == (v) ? ldexp(1, (int)((v) - (0x1.8p52 + 1023))) : (v))
  #define exponent_of logb
  #define prefetch(p) ((void)0)
  #define prefetch_far(p) ((void)0)
#endif
#ifndef vec_min  /* Like the instructions, these give b if either is NaN. */
  #define vec_min(a, b) where_less(a, b, a, b)
  #define vec_max(a, b) where_less(b, a, a, b)
#endif
#ifndef add_halves  /* The two rounds of a sum over four lanes. AVX2 has quicker shuffles for them. */
  #define add_neighbours(a, b) (evens(a, b) + odds(a, b))
  #define add_halves add_neighbours
#endif
#define ROUNDS ((LANES > 1) + (LANES > 2) + (LANES > 4)) /* log2(LANES) */
