//===- Arguments.h - A call's arguments as integers -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_LAUNCH_ARGUMENTS_H
#define TILEC_LAUNCH_ARGUMENTS_H

#include "tilec/Launch/Torch.h"

namespace tilec::launch {

struct ExchangeApi;

/// Splits arguments into their form, which selects plans, and the words on
/// which a plan's tape runs.
///
///   argument     form                  words
///   tensor       device, dtype, rank   address, sizes, strides
///   int, bool                          the value
///   float                              its bits
///   tuple, list  the length, and the form and the words of each item
///   other        the object itself
struct Arguments {
  explicit Arguments(std::pmr::memory_resource *memory);

  std::pmr::vector<int64_t> form;
  std::pmr::vector<nb::object> objects;
  Words words;
  /// The arguments themselves, keywords last. They last only for the call.
  std::pmr::vector<nb::handle> values;
};

/// Reads PyTorch's tensors without linking against PyTorch.
class Reader {
public:
  /// The parameters are documented in python/tilec/runtime/_launch.pyi.
  Reader(nb::type_object tensorType, std::vector<nb::type_object> plainTypes,
         nb::handle exchangeApi, nb::object describe, Torch torch);

  /// Each returns false for a value that only Python can handle.
  bool read(nb::handle value, Arguments &into, int depth = 0) const;
  bool readCall(nb::tuple positional, nb::dict keywords, Arguments &into) const;

  struct Memory {
    uint64_t address;
    /// Negative for a tensor that is on no GPU.
    int64_t gpu;
  };
  /// For a tensor that PyTorch has just allocated.
  Memory locate(nb::handle tensor) const;

  const Torch torch;

private:
  bool isPlain(nb::handle value) const;
  bool readPlain(nb::handle tensor, Arguments &into) const;
  bool readDescribed(nb::handle tensor, Arguments &into) const;

  nb::type_object tensorType;
  std::vector<nb::type_object> plainTypes;
  const ExchangeApi *api = nullptr;
  nb::object describe;
};

} // namespace tilec::launch

#endif // TILEC_LAUNCH_ARGUMENTS_H
