//===- Plan.h - Recorded calls ----------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_LAUNCH_PLAN_H
#define TILEC_LAUNCH_PLAN_H

#include "tilec/Launch/Arguments.h"
#include "tilec/Launch/Driver.h"

#include <memory>
#include <optional>

namespace tilec::launch {

/// An output, or scratch memory. Its address goes to the register `result`.
struct Allocation {
  Register result;
  std::vector<Register> shape, strides;
  nb::object dtype;
  /// Takes the shape and the strides.
  nb::object allocate;
  /// None, or a quicker function of those and the dtype, for the current GPU.
  nb::object allocateHere;
};

struct Encoding {
  Register address;
  std::vector<Register> sizes, stridesBytes;
  std::vector<uint32_t> box;
  TensorMapFields::Format format;
  uint32_t clearedBits;
};

struct Launch {
  Function function;
  std::array<Register, 3> grid;
  /// A register, or for a tensor map the number of its `Encoding`.
  std::vector<uint32_t> arguments;
  /// The address and the bytes to keep in L2.
  std::optional<std::pair<Register, Register>> window;
  /// Takes those bytes and the stream, and makes room in the cache.
  nb::object setAside;
  /// Is called when a graph captures the launch. Holding it keeps the code
  /// loaded.
  nb::object pin;
};

/// What a call does, for all arguments of one form that pass its tape.
struct Plan {
  Tape tape;
  /// The first `outputs` are returned.
  std::vector<Allocation> allocations;
  size_t outputs;
  /// The positions of the tensors that it writes, among `Arguments::values`.
  std::vector<size_t> written;
  std::vector<Encoding> encodings;
  std::vector<Launch> launches;
  std::shared_ptr<Device> device;
  /// Takes the device's index.
  nb::object currentStream;
  /// Each run makes `variant` the only item of `latest`.
  nb::list latest;
  nb::object variant;

  /// Given the registers of a tape that passed, returns the call's result. If
  /// that is null, nothing was launched.
  nb::object run(const Reader &reader, const Arguments &arguments,
                 Words &registers) const;
};

/// The plans of one callable. The GIL guards them.
class Dispatcher {
public:
  Dispatcher(Reader reader, size_t capacity)
      : reader(std::move(reader)), capacity(capacity) {}

  /// When it is full, the plan that has been idle longest goes.
  void add(nb::tuple positional, nb::dict keywords, Plan plan);
  /// Drops the plans that set `latest`, which are those of one kernel.
  void forget(nb::handle latest);
  size_t size() const { return entries.size(); }

  /// Returns `NotImplemented`, having launched nothing, if no plan fits.
  nb::object call(nb::tuple positional, nb::dict keywords);

private:
  struct Entry {
    Arguments example;
    Plan plan;
  };

  Reader reader;
  size_t capacity;
  /// The most recently used come first.
  std::vector<std::shared_ptr<const Entry>> entries;
};

} // namespace tilec::launch

#endif // TILEC_LAUNCH_PLAN_H
