// TileLang's names for small floats. They are CUTLASS's types in a source that
// uses CUTLASS, and otherwise behave like those at a tenth of the compile time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp4.h>
#include <cuda_fp8.h>
#include <tilec/c.h>

#ifdef TILEC_WITH_CUTLASS
#include <cute/numeric/numeric_types.hpp>
#include <cutlass/fast_math.h>

using cutlass::bfloat16_t;
using cutlass::half_t;
using fp8_e4_t = cutlass::float_e4m3_t;
using fp8_e5_t = cutlass::float_e5m2_t;
#else
namespace tilec {

/// Converts to float by itself, and from it only when asked.
template <class Native, class Bits>
struct SmallFloat {
  Bits storage;

  SmallFloat() = default;
  explicit SmallFloat(Native x) : storage(reinterpret_cast<Bits &>(x)) {}
  template <class T>
  explicit SmallFloat(T x) : SmallFloat(Native(float(x))) {}
  explicit SmallFloat(double x) : SmallFloat(Native(x)) {}
  SmallFloat &operator=(Native x) { return *this = SmallFloat(x); }
  SmallFloat &operator=(float x) { return *this = SmallFloat(x); }
  SmallFloat &operator=(double x) { return *this = SmallFloat(x); }
  SmallFloat &operator=(int x) { return *this = SmallFloat(x); }
  operator float() const { return float(native()); }

  static SmallFloat bitcast(Bits bits) {
    return reinterpret_cast<SmallFloat &>(bits);
  }
  Bits raw() const { return storage; }
  Native native() const { return reinterpret_cast<const Native &>(storage); }
  Native to_half() const { return native(); }
  Native to_nv_bfloat16() const { return native(); }

  SmallFloat operator-() const {
    return bitcast(storage ^ Bits(1) << (8 * sizeof(Bits) - 1));
  }

#define TILEC_OPERATOR(op)                                                     \
  friend SmallFloat operator op(SmallFloat a, SmallFloat b) {                  \
    if constexpr (sizeof(Bits) == 2)                                           \
      return SmallFloat(a.native() op b.native());                             \
    else                                                                       \
      return SmallFloat(float(a) op float(b));                                 \
  }                                                                            \
  SmallFloat &operator op## = (SmallFloat x) { return *this = *this op x; }
  TILEC_OPERATOR(+)
  TILEC_OPERATOR(-)
  TILEC_OPERATOR(*)
  TILEC_OPERATOR(/)
#undef TILEC_OPERATOR
};

} // namespace tilec

using half_t = tilec::SmallFloat<__half, uint16_t>;
using bfloat16_t = tilec::SmallFloat<__nv_bfloat16, uint16_t>;
using fp8_e4_t = tilec::SmallFloat<__nv_fp8_e4m3, uint8_t>;
using fp8_e5_t = tilec::SmallFloat<__nv_fp8_e5m2, uint8_t>;
#endif

using fp8_e8_t = __nv_fp8_e8m0;
using fp4_e2_t = __nv_fp4_e2m1;
using fp4_e2_2_t = __nv_fp4x2_e2m1;

namespace tilec {
template <class T>
struct alignas(2 * sizeof(T)) Two {
  T x, y;
};
template <class T>
struct alignas(4 * sizeof(T)) Four {
  T x, y, z, w;
};
} // namespace tilec

#define TILEC_VECTORS(stem)                                                    \
  using stem##_2_t = tilec::Two<stem##_t>;                                     \
  using stem##_4_t = tilec::Four<stem##_t>;                                    \
  using stem##_8_t = tilec::Two<stem##_4_t>;                                   \
  using stem##_16_t = tilec::Two<stem##_8_t>;                                  \
  using stem##_32_t = tilec::Two<stem##_16_t>;
TILEC_VECTORS(fp8_e4)
TILEC_VECTORS(fp8_e5)
TILEC_VECTORS(fp8_e8)
#undef TILEC_VECTORS
using fp4_e2_4_t = tilec::Two<fp4_e2_2_t>;
using fp4_e2_8_t = tilec::Two<fp4_e2_4_t>;
using fp4_e2_16_t = tilec::Two<fp4_e2_8_t>;
using fp4_e2_32_t = tilec::Two<fp4_e2_16_t>;

// CUDA's functions of 16-bit floats, for these types too.
#define TILEC_UNARY(T, Native, name)                                           \
  inline T name(T x) { return T(name(reinterpret_cast<Native &>(x))); }
#define TILEC_SHUFFLE(T, name)                                                 \
  inline T name(unsigned mask, T x, int lane, int width = 32) {                \
    return T::bitcast(name(mask, unsigned(x.raw()), lane, width));             \
  }
#define TILEC_FUNCTIONS(T, Native)                                             \
  TILEC_UNARY(T, Native, __habs)                                               \
  TILEC_UNARY(T, Native, hceil)                                                \
  TILEC_UNARY(T, Native, hcos)                                                 \
  TILEC_UNARY(T, Native, hexp)                                                 \
  TILEC_UNARY(T, Native, hexp2)                                                \
  TILEC_UNARY(T, Native, hfloor)                                               \
  TILEC_UNARY(T, Native, hlog)                                                 \
  TILEC_UNARY(T, Native, hlog2)                                                \
  TILEC_UNARY(T, Native, hrcp)                                                 \
  TILEC_UNARY(T, Native, hrint)                                                \
  TILEC_UNARY(T, Native, hrsqrt)                                               \
  TILEC_UNARY(T, Native, hsin)                                                 \
  TILEC_UNARY(T, Native, hsqrt)                                                \
  TILEC_UNARY(T, Native, htanh)                                                \
  TILEC_UNARY(T, Native, htrunc)                                               \
  TILEC_SHUFFLE(T, __shfl_sync)                                                \
  TILEC_SHUFFLE(T, __shfl_down_sync)                                           \
  TILEC_SHUFFLE(T, __shfl_up_sync)                                             \
  TILEC_SHUFFLE(T, __shfl_xor_sync)                                            \
  inline T __hfma(T a, T b, T c) {                                             \
    return T(__hfma(reinterpret_cast<Native &>(a),                             \
                    reinterpret_cast<Native &>(b),                             \
                    reinterpret_cast<Native &>(c)));                           \
  }                                                                            \
  inline unsigned __pack_half2(T low, T high) {                                \
    return low.raw() | unsigned(high.raw()) << 16;                             \
  }
TILEC_FUNCTIONS(half_t, __half)
TILEC_FUNCTIONS(bfloat16_t, __nv_bfloat16)
#undef TILEC_FUNCTIONS
#undef TILEC_SHUFFLE
#undef TILEC_UNARY

inline unsigned __pack_half2(__half low, __half high) {
  return __pack_half2(half_t(low), half_t(high));
}
inline unsigned __pack_nv_bfloat162(bfloat16_t low, bfloat16_t high) {
  return __pack_half2(low, high);
}
