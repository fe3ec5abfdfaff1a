// The names that a source may use without including anything, because the file
// that TileLang generates around it declares them.
#pragma once

#include <tilec/c.h>
#include <tilec/floats.h>
#include <tilec/tensor_map.h>
#include <tilec/wrapper.h>
#ifdef TILEC_WITH_STD
#include <tilec/std.h>
#endif

#define TL_DEVICE __forceinline__ __device__
#define TL_DEVICE_NOINLINE __noinline__ __device__
#define TL_PATCH

using int4_t = int4;

TL_DEVICE uint32_t smem_ptr_to_uint(const void *pointer) {
  return uint32_t(__cvta_generic_to_shared(pointer));
}
TL_DEVICE uint32_t cast_smem_ptr_to_int(const void *pointer) {
  return smem_ptr_to_uint(pointer);
}

namespace tl {

using float_e4m3_t = fp8_e4_t;
using float_e5m2_t = fp8_e5_t;

// Threads

TL_DEVICE int get_warp_idx(int warp_size = 32) {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) /
         warp_size;
}
TL_DEVICE int get_lane_idx(int warp_size = 32) {
  return get_warp_idx(1) % warp_size;
}
TL_DEVICE int get_warp_idx_sync(int warp_size = 32) {
  return __shfl_sync(~0u, get_warp_idx(warp_size), 0);
}
TL_DEVICE int get_warp_group_idx(int warp_size = 32, int warps = 4) {
  return get_warp_idx(warp_size * warps);
}
template <class T>
TL_DEVICE T shfl_sync(unsigned mask, T x, int lane) {
  return __shfl_sync(mask, x, lane);
}
template <class T>
TL_DEVICE T shfl_xor_sync(unsigned mask, T x, int lanes) {
  return __shfl_xor_sync(mask, x, lanes);
}
template <class T>
TL_DEVICE T shfl_up_sync(unsigned mask, T x, int delta) {
  return __shfl_up_sync(mask, x, delta);
}
template <class T>
TL_DEVICE T shfl_down_sync(unsigned mask, T x, int delta) {
  return __shfl_down_sync(mask, x, delta);
}
TL_DEVICE void __sync_thread_partial(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
TL_DEVICE void __named_barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Instructions with no operand, or with one constant

#define TILEC_PLAIN(name, text)                                                \
  TL_DEVICE void name() { asm volatile(text ";" ::: "memory"); }
#define TILEC_COUNTED(name, text)                                              \
  template <int count>                                                         \
  TL_DEVICE void name() {                                                      \
    asm volatile(text " %0;" ::"n"(count) : "memory");                         \
  }
TILEC_PLAIN(cp_async_commit, "cp.async.commit_group")
TILEC_PLAIN(fence_barrier_init, "fence.mbarrier_init.release.cluster")
TILEC_PLAIN(fence_proxy_async, "fence.proxy.async.shared::cta")
TILEC_PLAIN(tma_store_arrive, "cp.async.bulk.commit_group")
TILEC_PLAIN(warpgroup_arrive, "wgmma.fence.sync.aligned")
TILEC_PLAIN(warpgroup_commit_batch, "wgmma.commit_group.sync.aligned")
TILEC_COUNTED(cp_async_wait, "cp.async.wait_group")
TILEC_COUNTED(tma_store_wait, "cp.async.bulk.wait_group.read")
TILEC_COUNTED(wait_wgmma, "wgmma.wait_group.sync.aligned")
TILEC_COUNTED(warpgroup_wait, "wgmma.wait_group.sync.aligned")
#undef TILEC_COUNTED
#undef TILEC_PLAIN

TL_DEVICE void warpgroup_fence_operand(uint32_t *registers, int count) {
#pragma unroll
  for (int i = 0; i < count; ++i)
    asm volatile("" : "+r"(registers[i])::"memory");
}
TL_DEVICE void warpgroup_fence_operand(float *registers, int count) {
#pragma unroll
  for (int i = 0; i < count; ++i)
    asm volatile("" : "+f"(registers[i])::"memory");
}

// Copies

template <int bytes>
TL_DEVICE void cp_async_gs_conditional(const void *target, const void *source,
                                       bool condition) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(
                   smem_ptr_to_uint(target)),
               "l"(source), "n"(bytes), "r"(condition ? bytes : 0)
               : "memory");
}
template <int bytes>
TL_DEVICE void cp_async_gs(const void *target, const void *source) {
  cp_async_gs_conditional<bytes>(target, source, true);
}

#define TILEC_LDMATRIX(name, form, operands, ...)                              \
  TL_DEVICE void ptx_ldmatrix_##name(const void *row, void *target) {          \
    uint32_t *word = static_cast<uint32_t *>(target);                          \
    asm volatile("ldmatrix.sync.aligned.m8n8." form ".shared.b16 " operands    \
                 : __VA_ARGS__                                                 \
                 : "r"(smem_ptr_to_uint(row))                                  \
                 : "memory");                                                  \
  }
#define TILEC_MATRICES(suffix, form)                                           \
  TILEC_LDMATRIX(x1##suffix, "x1" form, "{%0}, [%1];", "=r"(word[0]))          \
  TILEC_LDMATRIX(x2##suffix, "x2" form, "{%0, %1}, [%2];", "=r"(word[0]),      \
                 "=r"(word[1]))                                                \
  TILEC_LDMATRIX(x4##suffix, "x4" form, "{%0, %1, %2, %3}, [%4];",             \
                 "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3]))
TILEC_MATRICES(, "")
TILEC_MATRICES(_trans, ".trans")
#undef TILEC_MATRICES
#undef TILEC_LDMATRIX

// Barriers

TL_DEVICE void mbarrier_init(uint64_t &barrier, uint32_t count) {
  asm volatile(
      "mbarrier.init.shared.b64 [%0], %1;" ::"r"(smem_ptr_to_uint(&barrier)),
      "r"(count)
      : "memory");
}
TL_DEVICE uint32_t mbarrier_try_wait(uint64_t &barrier, int parity) {
  uint32_t has_ended;
  asm volatile("{ .reg .pred ended;"
               "mbarrier.try_wait.parity.shared.b64 ended, [%1], %2;"
               "selp.b32 %0, 1, 0, ended; }"
               : "=r"(has_ended)
               : "r"(smem_ptr_to_uint(&barrier)), "r"(parity)
               : "memory");
  return has_ended;
}
TL_DEVICE void mbarrier_wait(uint64_t &barrier, int parity) {
  while (!mbarrier_try_wait(barrier, parity))
    ;
}
TL_DEVICE void mbarrier_arrive(uint64_t &barrier) {
  asm volatile(
      "mbarrier.arrive.shared.b64 _, [%0];" ::"r"(smem_ptr_to_uint(&barrier))
      : "memory");
}
TL_DEVICE void mbarrier_expect_tx(uint64_t &barrier, uint32_t bytes) {
  asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(
                   smem_ptr_to_uint(&barrier)),
               "r"(bytes)
               : "memory");
}
TL_DEVICE void mbarrier_arrive_expect_tx(uint64_t &barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(
                   smem_ptr_to_uint(&barrier)),
               "r"(bytes)
               : "memory");
}

/// An element of a `T.alloc_barrier`.
struct Barrier {
  uint64_t state;

  TL_DEVICE operator uint64_t &() { return state; }
  TL_DEVICE void init(uint32_t count) { mbarrier_init(state, count); }
  TL_DEVICE void wait(int parity) { mbarrier_wait(state, parity); }
  TL_DEVICE bool try_wait(int parity) {
    return mbarrier_try_wait(state, parity);
  }
  TL_DEVICE void arrive() { mbarrier_arrive(state); }
  TL_DEVICE void expect_transaction(uint32_t bytes) {
    mbarrier_expect_tx(state, bytes);
  }
  TL_DEVICE void arrive_and_expect_tx(uint32_t bytes) {
    mbarrier_arrive_expect_tx(state, bytes);
  }
};

} // namespace tl

using tl::Barrier;

#ifdef TILEC_WITH_WGMMA
#include <tilec/wgmma.h>
#endif
