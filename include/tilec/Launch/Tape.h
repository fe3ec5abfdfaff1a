//===- Tape.h - Recorded integer arithmetic ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#ifndef TILEC_LAUNCH_TAPE_H
#define TILEC_LAUNCH_TAPE_H

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory_resource>
#include <vector>

namespace tilec::launch {

namespace nb = nanobind;

/// Stands in for a Python integer. It holds a product of two 64-bit ones.
using Word = __int128;
using Words = std::pmr::vector<Word>;
/// An index into the words of a call.
using Register = uint32_t;

nb::object toPython(Word word);
/// Keeps the low 128 bits.
Word toWord(nb::handle integer);

/// The operators mean what they do in Python.
enum class Op : uint8_t {
  Add,
  Sub,
  Mul,
  FloorDiv,
  Mod,
  LShift,
  RShift,
  And,
  Or,
  Xor,
  Eq,
  Ne,
  Lt,
  Le,
  /// Stops the tape unless its operands are equal.
  Require,
  /// The bits of the double nearest to an integer of 64 bits.
  ToDouble,
  /// The bits of the float nearest to the double with these bits.
  ToSingle,
  /// Applies the function whose number is the second operand.
  Call,
};

struct Instruction {
  Op op;
  Register result, left, right;
};

/// Straight-line code that python/tilec/runtime/arguments/tape.py recorded.
struct Tape {
  /// The inputs that must have a certain value.
  std::vector<std::pair<Register, Word>> pins;
  /// The first value of each register after the inputs.
  std::vector<Word> constants;
  std::vector<Instruction> instructions;
  std::vector<nb::object> functions;

  /// Returns false if Python would have taken another branch for these inputs,
  /// raised an error, or needed a wider integer.
  bool run(const Words &inputs, Words &registers) const;
};

} // namespace tilec::launch

#endif // TILEC_LAUNCH_TAPE_H
