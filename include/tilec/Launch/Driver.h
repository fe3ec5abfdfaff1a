//===- Driver.h - Calls to CUDA's driver and HIP's --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

// Python finds the drivers' functions and passes their addresses, so nothing
// here links against either.

#ifndef TILEC_LAUNCH_DRIVER_H
#define TILEC_LAUNCH_DRIVER_H

#include "tilec/Launch/Tape.h"

#include <array>
#include <string>
#include <unordered_map>

namespace tilec::launch {

/// What `cuTensorMapEncodeTiled` takes. Dimensions go innermost first, and the
/// unused ones are zero.
struct TensorMapFields {
  static constexpr size_t kMaxRank = 5;
  struct Format {
    int32_t element, interleave, swizzle, promotion, fill;
  };

  uint64_t address;
  std::array<uint64_t, kMaxRank> sizes, stridesBytes;
  std::array<uint32_t, kMaxRank> box;
  uint32_t rank;
  Format format;
  /// What to clear in bits 64 to 95 of the driver's map, which it may get
  /// wrong.
  uint32_t clearedBits;

  /// Equal fields have equal bytes.
  std::string_view bytes() const;
  bool operator==(const TensorMapFields &other) const;
};

struct alignas(128) TensorMap {
  uint32_t words[32];
};

class Device {
public:
  /// `failure` makes an exception of a request and its status.
  Device(int index, nb::object failure, uintptr_t streamIsCapturing);
  virtual ~Device() = default;

  /// Whether the calling thread's launches go to this device.
  virtual bool isCurrent() const = 0;
  /// Makes the device current, and returns what `leave` needs to undo that.
  virtual int enter() const = 0;
  virtual void leave(int previous) const = 0;
  /// Needs the device to be current. Returns false if the driver refuses.
  virtual bool encode(const TensorMapFields &, TensorMap &) { return false; }

  /// Whether a graph is recording the work that `stream` is given.
  bool isCapturing(uintptr_t stream) const;

  [[noreturn]] void fail(const std::string &request, int status) const;

  const int index;

private:
  nb::object failure;
  int (*streamIsCapturing)(void *, int *);
};

class CudaDevice final : public Device {
public:
  CudaDevice(int index, nb::object failure, uintptr_t streamIsCapturing,
             uintptr_t context, uintptr_t getCurrent, uintptr_t pushCurrent,
             uintptr_t popCurrent, uintptr_t encodeTiled);

  bool isCurrent() const override;
  int enter() const override;
  void leave(int previous) const override;
  bool encode(const TensorMapFields &fields, TensorMap &map) override;

private:
  struct Hash {
    size_t operator()(const TensorMapFields &fields) const;
  };

  void *context;
  int (*getCurrent)(void **), (*pushCurrent)(void *), (*popCurrent)(void **);
  int (*encodeTiled)(TensorMap *, int, uint32_t, void *, const uint64_t *,
                     const uint64_t *, const uint32_t *, const uint32_t *, int,
                     int, int, int);
  /// A map depends on its fields alone, so it outlives its tensor. The GIL
  /// guards this.
  std::unordered_map<TensorMapFields, TensorMap, Hash> maps;
};

class HipDevice final : public Device {
public:
  HipDevice(int index, nb::object failure, uintptr_t streamIsCapturing,
            uintptr_t getDevice, uintptr_t setDevice);

  bool isCurrent() const override;
  int enter() const override;
  void leave(int previous) const override;

private:
  int (*getDevice)(int *), (*setDevice)(int);
};

/// The signature of the function that launches a kernel.
enum class Convention {
  /// `cuLaunchKernel` or `hipModuleLaunchKernel`.
  Plain,
  /// `cuLaunchCooperativeKernel` or `hipModuleLaunchCooperativeKernel`.
  Cooperative,
  /// `cuLaunchKernelEx`.
  Extended,
};

/// Memory to keep in the L2 cache.
struct Window {
  uint64_t address;
  int64_t sizeBytes;
};

/// A kernel that is loaded on a device.
struct Function {
  std::string name;
  Convention convention;
  uintptr_t entry, handle;
  uint32_t threads, sharedBytes;
  /// The offset and the size of each argument, in bytes.
  std::vector<std::pair<size_t, size_t>> layout;
  /// An array of `CUlaunchAttribute`. If there is a window, it is the first.
  std::string attributes;

  /// Returns the driver's status. Other threads run meanwhile.
  int launch(std::array<uint32_t, 3> grid, void *stream, void **arguments,
             const Window *window) const;
};

} // namespace tilec::launch

#endif // TILEC_LAUNCH_DRIVER_H
