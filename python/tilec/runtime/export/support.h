#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cuda.h>

#if !defined(__cplusplus) && __STDC_VERSION__ < 201112L
#error "This header needs C11 or C++11, without which tensor maps are not aligned."
#endif
#if CUDA_VERSION < 12000
#error "This header needs the cuda.h of CUDA 12 or later."
#endif

/* `code` is CUDA_SUCCESS, or else `message`, a static string, says what failed. */
typedef struct {
  CUresult code;
  const char *message;
} PREFIX_status;

/* The kernels, as loaded into one context. Threads may share it. */
typedef struct {
  int target;
  int widest_window_bytes;
  bool is_blackwell;
  struct {
    CUmodule module;
    CUfunction function;
    int64_t resident_blocks;
  } sites[PREFIX_impl_most_sites];
} PREFIX_module;

/* What a launch fixes when the program is compiled. */
typedef struct {
  const char *kernel;
  const uint64_t *ptx, *cubin;
  unsigned threads, shared_bytes;
  bool is_persistent, is_cooperative, is_dependent;
  unsigned cluster[3];
  float hit_ratio;
} PREFIX_impl_site;

/* Host code runs twice. The first run only checks, so a call that is refused has launched nothing. */
typedef struct {
  const PREFIX_module *module;
  CUstream stream;
  bool is_checking;
  PREFIX_status status;
  CUdeviceptr *scratch;
  size_t scratch_count;
} PREFIX_impl_call;

typedef struct {
  int major, minor;
  /* Whether later GPUs can run its PTX. */
  bool is_portable;
  int site_count;
  const PREFIX_impl_site *sites;
} PREFIX_impl_target;

static inline PREFIX_status PREFIX_impl_result(CUresult code, const char *message) {
  PREFIX_status status = {code, code == CUDA_SUCCESS ? "" : message};
  return status;
}

static inline bool PREFIX_impl_check(PREFIX_status *status, CUresult code, const char *message) {
  *status = PREFIX_impl_result(code, message);
  return code == CUDA_SUCCESS;
}

static inline bool PREFIX_impl_refuse(PREFIX_impl_call *call, const char *message) {
  return PREFIX_impl_check(&call->status, CUDA_ERROR_INVALID_VALUE, message);
}

/* Scalars. An integer is held in an int64_t, in the signed range of its type, except that one bit is 0 or 1.
 * A float is held in a double. */

static inline int64_t PREFIX_impl_wrap(uint64_t value, int bits) {
  uint64_t half = bits == 1 ? 0 : (uint64_t)1 << (bits - 1);
  return (int64_t)(((value + half) & (UINT64_MAX >> (64 - bits))) - half);
}

static inline int64_t PREFIX_impl_quotient(int64_t a, int64_t b) {
  return b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

static inline int64_t PREFIX_impl_remainder(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }

static inline uint64_t PREFIX_impl_count_ones(uint64_t value) {
  uint64_t count = 0;
  for (; value; value &= value - 1)
    count++;
  return count;
}

static inline uint64_t PREFIX_impl_truncate(double value, int bits, bool is_signed) {
  double beyond = ldexp(1, bits - is_signed);
  uint64_t highest = UINT64_MAX >> (64 - bits) >> is_signed;
  if (value >= beyond) return highest;
  if (value >= 0) return (uint64_t)value;
  if (isnan(value) || !is_signed) return 0;
  return value <= -beyond ? ~highest : 0 - (uint64_t)-value;
}

/* The bits of the nearest float of 16 bits that has `fraction` bits after the point. */
static inline uint64_t PREFIX_impl_narrow(double value, int fraction) {
  int bias = (1 << (14 - fraction)) - 1, exponent = 0;
  uint64_t sign = signbit(value) ? 0x8000 : 0, infinity = (uint64_t)(2 * bias + 1) << fraction, bits;
  if (!isfinite(value))
    return sign | infinity | (uint64_t)(isnan(value) != 0) << (fraction - 1);
  frexp(value, &exponent);
  exponent = value == 0 || exponent - 1 < 1 - bias ? 1 - bias : exponent - 1;
  bits = (uint64_t)(exponent + bias - 1) << fraction;
  bits += (uint64_t)nearbyint(ldexp(fabs(value), fraction - exponent));
  return sign | (bits < infinity ? bits : infinity);
}

static inline double PREFIX_impl_widen(uint64_t bits, int fraction) {
  int bias = (1 << (14 - fraction)) - 1, exponent = (int)((bits & 0x7fff) >> fraction);
  int digits = (int)(bits & ((1u << fraction) - 1));
  double size = exponent == 2 * bias + 1 ? (double)(digits ? NAN : INFINITY)
                : exponent               ? ldexp((double)(digits + (1 << fraction)), exponent - bias - fraction)
                                         : ldexp((double)digits, 1 - bias - fraction);
  return bits & 0x8000 ? -size : size;
}

static inline uint64_t PREFIX_impl_f16_bits(double value) { return PREFIX_impl_narrow(value, 10); }
static inline double PREFIX_impl_f16_of(uint64_t bits) { return PREFIX_impl_widen(bits, 10); }
static inline uint64_t PREFIX_impl_bf16_bits(double value) { return PREFIX_impl_narrow(value, 7); }
static inline double PREFIX_impl_bf16_of(uint64_t bits) { return PREFIX_impl_widen(bits, 7); }

static inline uint64_t PREFIX_impl_f32_bits(double value) {
  float narrow = (float)value;
  uint32_t bits;
  memcpy(&bits, &narrow, sizeof bits);
  return bits;
}

static inline double PREFIX_impl_f32_of(uint64_t bits) {
  uint32_t low = (uint32_t)bits;
  float value;
  memcpy(&value, &low, sizeof value);
  return (double)value;
}

static inline uint64_t PREFIX_impl_f64_bits(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline double PREFIX_impl_f64_of(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* Overlap. A view is its address, the bits of an element, its rank, its sizes and its strides in elements. */

/* The span in bytes of its addresses, or with a `period` of their remainders. It is negative if unknown. */
static inline int64_t PREFIX_impl_span(const int64_t *view, int64_t period) {
  const int64_t rank = view[2], *sizes = view + 3, *strides = sizes + rank;
  uint64_t bits = (uint64_t)view[1];
  for (int dim = 0; dim < rank; dim++)
    if (sizes[dim] == 0)
      return 0;
  for (int dim = 0; dim < rank; dim++) {
    uint64_t stride = (uint64_t)strides[dim] * (uint64_t)view[1];
    if (sizes[dim] < 0 || (sizes[dim] > 1 && strides[dim] < 0))
      return -1;
    bits += (uint64_t)(sizes[dim] - 1) * (period ? stride % (8 * (uint64_t)period) : stride);
  }
  return (int64_t)((bits + 7) / 8);
}

/* Whether each of two views keeps to its own part of some stride of the first. */
static inline bool PREFIX_impl_interleave(const int64_t *a, const int64_t *b) {
  for (int dim = 0; dim < a[2]; dim++) {
    int64_t period = (int64_t)((uint64_t)a[3 + a[2] + dim] * (uint64_t)a[1] / 8), lead;
    if (period == 0)
      continue;
    lead = ((b[0] - a[0]) % period + period) % period;
    if (PREFIX_impl_span(a, period) <= lead && lead <= period - PREFIX_impl_span(b, period))
      return true;
  }
  return false;
}

static inline bool PREFIX_impl_may_overlap(const int64_t *a, const int64_t *b) {
  int64_t ours = PREFIX_impl_span(a, 0), theirs = PREFIX_impl_span(b, 0);
  if (ours == 0 || theirs == 0)
    return false;
  if (ours < 0 || theirs < 0)
    return true;
  return b[0] - a[0] < ours && a[0] - b[0] < theirs && !PREFIX_impl_interleave(a, b) && !PREFIX_impl_interleave(b, a);
}

/* False if each stride passes all that the smaller ones reach, as in any slice or transpose. */
static inline bool PREFIX_impl_overlaps_itself(const int64_t *view) {
  const int64_t rank = view[2], *sizes = view + 3, *strides = sizes + rank;
  if (PREFIX_impl_span(view, 0) <= 0)
    return false;
  for (int dim = 0; dim < rank; dim++) {
    uint64_t reach = 1;
    for (int other = 0; other < rank; other++)
      if (other != dim && strides[other] <= strides[dim])
        reach += (uint64_t)(sizes[other] - 1) * (uint64_t)strides[other];
    if (sizes[dim] > 1 && (uint64_t)strides[dim] < reach)
      return true;
  }
  return false;
}

/* What host code asks of the driver. Each returns false once it has set the call's status. */

static inline bool PREFIX_impl_scratch(PREFIX_impl_call *call, int64_t size_bytes, int64_t *address) {
  CUdeviceptr *list;
  *address = 0;
  if (size_bytes < 0)
    return PREFIX_impl_refuse(call, "with these arguments, a global allocation has a negative size");
  if (call->is_checking || size_bytes == 0)
    return true;
  list = (CUdeviceptr *)realloc(call->scratch, (call->scratch_count + 1) * sizeof *list);
  if (!list)
    return PREFIX_impl_check(&call->status, CUDA_ERROR_OUT_OF_MEMORY, "realloc");
  call->scratch = list;
  list += call->scratch_count;
  if (!PREFIX_impl_check(&call->status, cuMemAllocAsync(list, (size_t)size_bytes, call->stream), "cuMemAllocAsync"))
    return false;
  call->scratch_count++;
  *address = (int64_t)*list;
  return true;
}

static inline bool PREFIX_impl_counters(PREFIX_impl_call *call, int64_t size_bytes, int64_t *address) {
  return PREFIX_impl_scratch(call, size_bytes, address) &&
         (!*address ||
          PREFIX_impl_check(&call->status, cuMemsetD8Async((CUdeviceptr)*address, 0, (size_t)size_bytes, call->stream),
                            "cuMemsetD8Async"));
}

/* `layout` has the sizes, the strides in elements and the box, each outermost first.
   Elements of 0 bytes are 4-bit values that the copy pads, and their strides count bytes.
   Those of 3 are floats of 4 bytes that it rounds to TF32. From 16 on, the number is 16 more than a data type. */
static inline bool PREFIX_impl_tensor_map(PREFIX_impl_call *call, CUtensorMap *map, int64_t address,
                                          int element_bytes, int swizzle_bytes, int rank, const int64_t *layout) {
  cuuint64_t sizes[5], strides[5], span_bytes;
  cuuint64_t unit = element_bytes == 3 || element_bytes == 19 || element_bytes == 23 ? 4
                    : element_bytes == 21 || element_bytes == 24                     ? 8
                    : element_bytes == 22 || element_bytes == 25                     ? 2
                    : element_bytes                                                  ? (cuuint64_t)element_bytes
                                                                                     : 1;
  cuuint32_t box[5], steps[5];
  bool is_empty = false;
  CUtensorMapDataType type = element_bytes == 0   ? (CUtensorMapDataType)14 /* 16U4_ALIGN16B, from CUDA 12.8 */
                             : element_bytes > 16 ? (CUtensorMapDataType)(element_bytes - 16)
                             : element_bytes == 3 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                             : element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                             : element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                             : element_bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                                  : CU_TENSOR_MAP_DATA_TYPE_UINT64;
  CUtensorMapSwizzle swizzle = swizzle_bytes == 32    ? CU_TENSOR_MAP_SWIZZLE_32B
                               : swizzle_bytes == 64  ? CU_TENSOR_MAP_SWIZZLE_64B
                               : swizzle_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B
                                                      : CU_TENSOR_MAP_SWIZZLE_NONE;
  memset(map, 0, sizeof *map);
  if (call->is_checking)
    return true;
  for (int dim = 0; dim < rank; dim++)
    is_empty = is_empty || layout[dim] == 0;
  /* A tensor map cannot be empty. A row of zeros that nothing else sees reads and writes just the same. */
  if (is_empty && !PREFIX_impl_counters(call, 128, &address))
    return false;
  /* The driver lists dimensions innermost first, and has no stride for that one. */
  for (int dim = 0; dim < rank; dim++) {
    const int64_t *entry = layout + rank - 1 - dim;
    sizes[dim] = is_empty ? (dim ? 1 : 128 / unit) : (cuuint64_t)entry[0];
    strides[dim] = is_empty ? 128 : (cuuint64_t)entry[rank] * unit;
    box[dim] = (cuuint32_t)entry[2 * rank];
    steps[dim] = 1;
  }
  if (!PREFIX_impl_check(&call->status,
                         cuTensorMapEncodeTiled(map, type, (cuuint32_t)rank, (void *)(uintptr_t)address, sizes,
                                                strides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                                CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                         "cuTensorMapEncodeTiled"))
    return false;
  /* On Blackwell, bit 85 must be clear for a tensor that spans less than 128 KiB. Drivers set it for one that is
     not dense, and copies then fault at random. */
  span_bytes = element_bytes ? sizes[0] * unit : (sizes[0] + 1) / 2;
  for (int dim = 1; dim < rank; dim++)
    span_bytes += (sizes[dim] - 1) * strides[dim];
  if (call->module->is_blackwell && span_bytes < 128 * 1024)
    map->opaque[1] &= ~((cuuint64_t)1 << 21);
  return true;
}

static inline bool PREFIX_impl_start(PREFIX_impl_call *call, const PREFIX_impl_site *sites, int number, int64_t x,
                                     int64_t y, int64_t z, void **arguments, int64_t window,
                                     int64_t window_bytes) {
  const PREFIX_impl_site *site = &sites[number];
  int64_t resident_blocks = call->module->sites[number].resident_blocks;
  CUlaunchAttribute attributes[4], *next = attributes;
  CUlaunchConfig config;
  if (x < 0 || y < 0 || z < 0)
    return PREFIX_impl_refuse(call, "the grid is negative; its arithmetic may have overflowed 32 bits");
  if (x == 0 || y == 0 || z == 0)
    return true;
  if (site->is_persistent && x > resident_blocks)
    x = resident_blocks;
  if (x > INT32_MAX || y > 65535 || z > 65535)
    return PREFIX_impl_refuse(call, "the grid is too large: only its first dimension may exceed 65535");
  if (site->is_cooperative && x * y * z > resident_blocks)
    return PREFIX_impl_check(&call->status, CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
                             "T.sync_grid needs all the blocks to run at once, but the GPU holds fewer");
  if (call->is_checking)
    return true;

  memset(attributes, 0, sizeof attributes);
  if (window && window_bytes > 0 && call->module->widest_window_bytes > 0) {
    int64_t widest = call->module->widest_window_bytes;
    next->id = CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW;
    next->value.accessPolicyWindow.base_ptr = (void *)(uintptr_t)window;
    next->value.accessPolicyWindow.num_bytes = (size_t)(window_bytes < widest ? window_bytes : widest);
    next->value.accessPolicyWindow.hitRatio = site->hit_ratio;
    next->value.accessPolicyWindow.hitProp = CU_ACCESS_PROPERTY_PERSISTING;
    next++->value.accessPolicyWindow.missProp = CU_ACCESS_PROPERTY_STREAMING;
  }
  if (site->is_cooperative) {
    next->id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    next++->value.cooperative = 1;
  }
  if (site->cluster[0]) {
    next->id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    next->value.clusterDim.x = site->cluster[0];
    next->value.clusterDim.y = site->cluster[1];
    next++->value.clusterDim.z = site->cluster[2];
  }
  if (site->is_dependent) {
    next->id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    next++->value.programmaticStreamSerializationAllowed = 1;
  }
  memset(&config, 0, sizeof config);
  config.gridDimX = (unsigned)x;
  config.gridDimY = (unsigned)y;
  config.gridDimZ = (unsigned)z;
  config.blockDimX = site->threads;
  config.blockDimY = config.blockDimZ = 1;
  config.sharedMemBytes = site->shared_bytes;
  config.hStream = call->stream;
  config.attrs = attributes;
  config.numAttrs = (unsigned)(next - attributes);
  return PREFIX_impl_check(&call->status,
                           cuLaunchKernelEx(&config, call->module->sites[number].function, arguments, NULL),
                           "cuLaunchKernelEx");
}

/* Frees a call's scratch memory, in the order of its stream. */
static inline PREFIX_status PREFIX_impl_finish(PREFIX_impl_call *call) {
  for (size_t number = 0; number < call->scratch_count; number++) {
    CUresult code = cuMemFreeAsync(call->scratch[number], call->stream);
    if (call->status.code == CUDA_SUCCESS)
      PREFIX_impl_check(&call->status, code, "cuMemFreeAsync");
  }
  free(call->scratch);
  return call->status;
}

/* Loading. */

static inline void PREFIX_impl_unload(PREFIX_module *module) {
  for (int number = 0; number < PREFIX_impl_most_sites; number++)
    if (module->sites[number].module)
      cuModuleUnload(module->sites[number].module);
  memset(module, 0, sizeof *module);
}

/* How many blocks the GPU holds at once, in whole clusters. Those of a persistent kernel have one dimension. */
static inline bool PREFIX_impl_blocks_in_clusters(PREFIX_status *status, CUfunction function,
                                                  const PREFIX_impl_site *site, int64_t *blocks) {
  CUlaunchAttribute shape;
  CUlaunchConfig config;
  int clusters = 0;
  memset(&shape, 0, sizeof shape);
  memset(&config, 0, sizeof config);
  shape.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  shape.value.clusterDim.x = config.gridDimX = site->cluster[0];
  shape.value.clusterDim.y = shape.value.clusterDim.z = config.gridDimY = config.gridDimZ = 1;
  config.blockDimX = site->threads;
  config.blockDimY = config.blockDimZ = config.numAttrs = 1;
  config.sharedMemBytes = site->shared_bytes;
  config.attrs = &shape;
  if (!PREFIX_impl_check(status, cuOccupancyMaxActiveClusters(&clusters, function, &config),
                         "cuOccupancyMaxActiveClusters"))
    return false;
  *blocks = (int64_t)(clusters ? clusters : 1) * site->cluster[0];
  return true;
}

static inline bool PREFIX_impl_load_site(PREFIX_status *status, PREFIX_module *module, int number,
                                         const PREFIX_impl_site *site, bool is_native, int multiprocessors) {
  CUmodule image = NULL;
  CUfunction function = NULL;
  int blocks = 0;
  /* A driver older than ptxas refuses the cubin, and may still compile the PTX. */
  if (!(is_native && site->cubin && cuModuleLoadData(&image, site->cubin) == CUDA_SUCCESS) &&
      !PREFIX_impl_check(status, cuModuleLoadData(&image, site->ptx), "cuModuleLoadData"))
    return false;
  module->sites[number].module = image;
  if (!PREFIX_impl_check(status, cuModuleGetFunction(&function, image, site->kernel), "cuModuleGetFunction") ||
      !PREFIX_impl_check(status,
                         cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                            (int)site->shared_bytes),
                         "a kernel needs more shared memory than this GPU has") ||
      !PREFIX_impl_check(status,
                         cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, (int)site->threads,
                                                                     site->shared_bytes),
                         "cuOccupancyMaxActiveBlocksPerMultiprocessor"))
    return false;
  module->sites[number].function = function;
  module->sites[number].resident_blocks = blocks ? (int64_t)blocks * multiprocessors : 1;
  if (site->cluster[0] * site->cluster[1] * site->cluster[2] > 8 &&
      !PREFIX_impl_check(status, cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
                         "this GPU has no clusters of more than 8 blocks"))
    return false;
  return !(site->is_persistent && site->cluster[0]) ||
         PREFIX_impl_blocks_in_clusters(status, function, site, &module->sites[number].resident_blocks);
}

/* Loads the first of `targets` that the current context's GPU runs. `module->target` counts from 1. */
static inline PREFIX_status PREFIX_impl_load(PREFIX_module *module, const PREFIX_impl_target *targets, int count,
                                             const char *no_target) {
  static const CUdevice_attribute questions[4] = {
      CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
      CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE};
  int answers[4];
  PREFIX_status status;
  CUdevice device = 0;
  memset(module, 0, sizeof *module);
  if (!PREFIX_impl_check(&status, cuCtxGetDevice(&device), "no CUDA context is current"))
    return status;
  for (int number = 0; number < 4; number++)
    if (!PREFIX_impl_check(&status, cuDeviceGetAttribute(&answers[number], questions[number], device),
                           "cuDeviceGetAttribute"))
      return status;

  for (const PREFIX_impl_target *target = targets; target < targets + count; target++) {
    int lead = 10 * (answers[0] - target->major) + answers[1] - target->minor;
    if (lead < 0 || (lead > 0 && !target->is_portable))
      continue;
    module->target = (int)(target - targets) + 1;
    module->widest_window_bytes = answers[3];
    module->is_blackwell = 10 <= answers[0] && answers[0] <= 12;
    for (int number = 0; number < target->site_count; number++)
      if (!PREFIX_impl_load_site(&status, module, number, &target->sites[number], answers[0] == target->major,
                                 answers[2])) {
        PREFIX_impl_unload(module);
        break;
      }
    return status;
  }
  return PREFIX_impl_result(CUDA_ERROR_NO_BINARY_FOR_GPU, no_target);
}
