// `tl::wgmma_ss` and `tl::wgmma_rs`: one wgmma, by way of CuTe's.
#pragma once

#include <cute/arch/mma_sm90.hpp>
#include <cute/atom/mma_atom.hpp>
#include <tilec/tl.h>

namespace tl {

/// The numbers are TileLang's.
enum class DataType {
  kInt8 = 2,
  kUInt8 = 3,
  kInt32 = 6,
  kFloat8_e4m3 = 10,
  kFloat8_e5m2 = 11,
  kFloat16 = 12,
  kBFloat16 = 13,
  kFloat32 = 15,
  kTensorFloat32 = 16,
};

} // namespace tl

namespace tilec {

template <tl::DataType type>
auto element() {
  using tl::DataType;
#define TILEC_CASE(name, T)                                                    \
  if constexpr (type == DataType::name)                                        \
    return T();
  TILEC_CASE(kInt8, int8_t)
  TILEC_CASE(kUInt8, uint8_t)
  TILEC_CASE(kInt32, int32_t)
  TILEC_CASE(kFloat8_e4m3, cutlass::float_e4m3_t)
  TILEC_CASE(kFloat8_e5m2, cutlass::float_e5m2_t)
  TILEC_CASE(kFloat16, cutlass::half_t)
  TILEC_CASE(kBFloat16, cutlass::bfloat16_t)
  TILEC_CASE(kFloat32, float)
  TILEC_CASE(kTensorFloat32, cutlass::tfloat32_t)
#undef TILEC_CASE
}

template <bool is_transposed>
constexpr auto major =
    is_transposed ? cute::GMMA::Major::MN : cute::GMMA::Major::K;

/// Runs CuTe's instruction `Op` on the operands before the accumulator, and
/// `c`.
template <class Op, size_t... each, class... Operands>
TL_DEVICE void issue(uint32_t *c, bool adds, cute::index_sequence<each...>,
                     Operands... operands) {
  auto &sums = *reinterpret_cast<typename Op::CRegisters *>(c);
  Op::fma(operands..., sums[each]...,
          adds ? cute::GMMA::ScaleOut::One : cute::GMMA::ScaleOut::Zero);
}

template <class Op, int M, int N, int K, class... Operands>
TL_DEVICE void issue(uint32_t *c, bool adds, Operands... operands) {
  using Shape = typename cute::MMA_Traits<Op>::Shape_MNK;
  static_assert(
      cute::is_same_v<Shape,
                      cute::Shape<cute::Int<M>, cute::Int<N>, cute::Int<K>>>,
      "CuTe has no wgmma of this shape; try "
      "-DCUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED");
  constexpr size_t count = cute::extent<typename Op::CRegisters>::value;
  issue<Op>(c, adds, cute::make_index_sequence<count>(), operands...);
}

} // namespace tilec

namespace tl {

#define TILEC_SELECT(selector)                                                 \
  decltype(cute::GMMA::selector<                                               \
           decltype(tilec::element<A>()), decltype(tilec::element<B>()),       \
           decltype(tilec::element<C>()),                                      \
           cute::Shape<cute::Int<M>, cute::Int<N>, cute::Int<K>>,              \
           tilec::major<transpose_a>, tilec::major<transpose_b>>())

template <DataType A, DataType B, DataType C, int M, int N, int K,
          bool transpose_a, bool transpose_b, int scale_a = 1, int scale_b = 1>
TL_DEVICE void wgmma_ss(uint64_t a, uint64_t b, uint32_t *c, bool adds) {
  static_assert(scale_a == 1 && scale_b == 1, "operands cannot be negated");
  tilec::issue<TILEC_SELECT(ss_op_selector), M, N, K>(c, adds, a, b);
}

template <DataType A, DataType B, DataType C, int M, int N, int K,
          bool transpose_a, bool transpose_b, int scale_a = 1, int scale_b = 1>
TL_DEVICE void wgmma_rs(const uint32_t *a, uint64_t b, uint32_t *c, bool adds) {
  static_assert(scale_a == 1 && scale_b == 1, "operands cannot be negated");
  tilec::issue<TILEC_SELECT(rs_op_selector), M, N, K>(c, adds, a[0], a[1], a[2],
                                                      a[3], b);
}

#undef TILEC_SELECT

} // namespace tl
