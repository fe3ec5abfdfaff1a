//===- Driver.cpp - Calls to CUDA's driver and HIP's ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Launch/Driver.h"

#include <cstring>

using namespace tilec::launch;

namespace {
/// `CUlaunchAttribute`, with the start of the value that a window has.
struct Attribute {
  int32_t id;
  Window window;
  std::byte rest[48];
};
static_assert(sizeof(Attribute) == 72);
constexpr int32_t kIgnoredAttribute = 0;
constexpr size_t kMaxAttributes = 8;

/// `CUlaunchConfig`.
struct Config {
  std::array<uint32_t, 3> grid, block;
  uint32_t sharedBytes;
  void *stream;
  Attribute *attributes;
  uint32_t count;
};
static_assert(sizeof(Config) == 56);

constexpr size_t kMaxTensorMaps = 4096;
} // namespace

template <typename Pointer>
static void assign(Pointer &pointer, uintptr_t address) {
  pointer = reinterpret_cast<Pointer>(address);
}

/// Calls a driver's function, whose parameters have exactly these types.
template <typename... Parameters>
static int invoke(uintptr_t entry, Parameters... arguments) {
  return reinterpret_cast<int (*)(Parameters...)>(entry)(arguments...);
}

std::string_view TensorMapFields::bytes() const {
  static_assert(std::has_unique_object_representations_v<TensorMapFields>);
  return {reinterpret_cast<const char *>(this), sizeof *this};
}

bool TensorMapFields::operator==(const TensorMapFields &other) const {
  return bytes() == other.bytes();
}

Device::Device(int index, nb::object failure, uintptr_t streamIsCapturing)
    : index(index), failure(failure) {
  assign(this->streamIsCapturing, streamIsCapturing);
}

bool Device::isCapturing(uintptr_t stream) const {
  // The default stream cannot be captured.
  int status = 0;
  return stream &&
         (streamIsCapturing(reinterpret_cast<void *>(stream), &status) ||
          status);
}

void Device::fail(const std::string &request, int status) const {
  nb::object error = failure(request.c_str(), status);
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

CudaDevice::CudaDevice(int index, nb::object failure,
                       uintptr_t streamIsCapturing, uintptr_t context,
                       uintptr_t getCurrent, uintptr_t pushCurrent,
                       uintptr_t popCurrent, uintptr_t encodeTiled)
    : Device(index, failure, streamIsCapturing) {
  assign(this->context, context);
  assign(this->getCurrent, getCurrent);
  assign(this->pushCurrent, pushCurrent);
  assign(this->popCurrent, popCurrent);
  assign(this->encodeTiled, encodeTiled);
}

bool CudaDevice::isCurrent() const {
  void *current = nullptr;
  return getCurrent(&current) == 0 && current == context;
}

int CudaDevice::enter() const {
  if (int status = pushCurrent(context))
    fail("cuCtxPushCurrent", status);
  return 0;
}

void CudaDevice::leave(int) const {
  void *popped;
  popCurrent(&popped);
}

size_t CudaDevice::Hash::operator()(const TensorMapFields &fields) const {
  return std::hash<std::string_view>()(fields.bytes());
}

bool CudaDevice::encode(const TensorMapFields &fields, TensorMap &map) {
  if (auto found = maps.find(fields); found != maps.end()) {
    map = found->second;
    return true;
  }
  const uint32_t steps[TensorMapFields::kMaxRank] = {1, 1, 1, 1, 1};
  auto [element, interleave, swizzle, promotion, fill] = fields.format;
  if (!encodeTiled ||
      encodeTiled(&map, element, fields.rank,
                  reinterpret_cast<void *>(fields.address), fields.sizes.data(),
                  fields.stridesBytes.data(), fields.box.data(), steps,
                  interleave, swizzle, promotion, fill))
    return false;
  map.words[2] &= ~fields.clearedBits;
  if (maps.size() == kMaxTensorMaps)
    maps.clear();
  maps.emplace(fields, map);
  return true;
}

HipDevice::HipDevice(int index, nb::object failure, uintptr_t streamIsCapturing,
                     uintptr_t getDevice, uintptr_t setDevice)
    : Device(index, failure, streamIsCapturing) {
  assign(this->getDevice, getDevice);
  assign(this->setDevice, setDevice);
}

bool HipDevice::isCurrent() const {
  int current = -1;
  return getDevice(&current) == 0 && current == index;
}

int HipDevice::enter() const {
  int previous;
  if (int status = getDevice(&previous))
    fail("hipGetDevice", status);
  if (int status = setDevice(index))
    fail("hipSetDevice", status);
  return previous;
}

void HipDevice::leave(int previous) const { setDevice(previous); }

int Function::launch(std::array<uint32_t, 3> grid, void *stream,
                     void **arguments, const Window *window) const {
  // The driver blocks while its queue is full.
  nb::gil_scoped_release release;
  void *function = reinterpret_cast<void *>(handle);
  void **extra = nullptr;
  auto [x, y, z] = grid;
  if (convention == Convention::Plain)
    return invoke(entry, function, x, y, z, threads, 1u, 1u, sharedBytes,
                  stream, arguments, extra);
  if (convention == Convention::Cooperative)
    return invoke(entry, function, x, y, z, threads, 1u, 1u, sharedBytes,
                  stream, arguments);

  Attribute copies[kMaxAttributes];
  uint32_t count =
      attributes.copy(reinterpret_cast<char *>(copies), sizeof copies) /
      sizeof(Attribute);
  if (window && window->address && window->sizeBytes > 0)
    copies[0].window = *window;
  else if (window)
    copies[0].id = kIgnoredAttribute;
  Config config{grid, {threads, 1, 1}, sharedBytes, stream, copies, count};
  return invoke(entry, &config, function, arguments, extra);
}
