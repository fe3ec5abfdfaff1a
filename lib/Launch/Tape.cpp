//===- Tape.cpp - Recorded integer arithmetic -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Launch/Tape.h"

#include <cstring>

using namespace tilec::launch;

nb::object tilec::launch::toPython(Word word) {
  if (word == int64_t(word))
    return nb::int_(int64_t(word));
  return (nb::int_(int64_t(word >> 64)) << nb::int_(64)) |
         nb::int_(uint64_t(word));
}

Word tilec::launch::toWord(nb::handle integer) {
  nb::object high = integer >> nb::int_(64);
  unsigned __int128 bits = PyLong_AsUnsignedLongLongMask(high.ptr());
  return bits << 64 | PyLong_AsUnsignedLongLongMask(integer.ptr());
}

template <typename To, typename From>
static To bitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

static bool divide(Word a, Word b, Word &quotient, Word &remainder) {
  if (b == 0)
    return false;
  if (b == -1) {
    remainder = 0;
    return !__builtin_sub_overflow(Word(0), a, &quotient);
  }
  bool isNarrow = a == int64_t(a) && b == int64_t(b);
  quotient = isNarrow ? int64_t(a) / int64_t(b) : a / b;
  remainder = a - quotient * b;
  if (remainder != 0 && (remainder < 0) != (b < 0)) {
    --quotient;
    remainder += b;
  }
  return true;
}

static bool execute(const Tape &tape, Op op, Word a, Word b, Word &result) {
  Word unused;
  switch (op) {
  case Op::Add:
    return !__builtin_add_overflow(a, b, &result);
  case Op::Sub:
    return !__builtin_sub_overflow(a, b, &result);
  case Op::Mul:
    if (a != int64_t(a) || b != int64_t(b))
      return !__builtin_mul_overflow(a, b, &result);
    result = a * b;
    return true;
  case Op::FloorDiv:
    return divide(a, b, result, unused);
  case Op::Mod:
    // By -1 the remainder is the same as by 1, and the quotient may overflow.
    return divide(a, b == -1 ? 1 : b, unused, result);
  case Op::LShift:
    return 0 <= b && b < 127 &&
           !__builtin_mul_overflow(a, Word(1) << b, &result);
  case Op::RShift:
    if (b < 0)
      return false;
    result = a >> (b < 127 ? b : 127);
    return true;
  case Op::And:
    result = a & b;
    return true;
  case Op::Or:
    result = a | b;
    return true;
  case Op::Xor:
    result = a ^ b;
    return true;
  case Op::Eq:
    result = a == b;
    return true;
  case Op::Ne:
    result = a != b;
    return true;
  case Op::Lt:
    result = a < b;
    return true;
  case Op::Le:
    result = a <= b;
    return true;
  case Op::Require:
    return a == b;
  case Op::ToDouble:
    result = bitCast<uint64_t>(double(int64_t(a)));
    return a == int64_t(a);
  case Op::ToSingle:
    result = bitCast<uint32_t>(float(bitCast<double>(uint64_t(a))));
    return true;
  case Op::Call:
    result = toWord(tape.functions[b](toPython(a)));
    return true;
  }
  return false;
}

bool Tape::run(const Words &inputs, Words &registers) const {
  for (auto &[input, value] : pins)
    if (inputs[input] != value)
      return false;
  registers.assign(inputs.begin(), inputs.end());
  registers.insert(registers.end(), constants.begin(), constants.end());
  Word *words = registers.data();
  for (auto &[op, result, left, right] : instructions)
    if (!execute(*this, op, words[left], words[right], words[result]))
      return false;
  return true;
}
