// What the kernels of wrappers.py are made of. ptx.py reads their markers.
#pragma once

#include <tilec/c.h>

// An input is not volatile, so that it goes if nothing needs it.
#define TILEC_IN(n, bits, rule)                                                \
  uint##bits##_t tilec_##n;                                                    \
  asm("mov.b" #bits " %0, tilec_in_" #n ";" : "=" rule(tilec_##n));
#define TILEC_OUT(n, bits, rule, value)                                        \
  asm volatile("mov.b" #bits " tilec_out_" #n                                  \
               ", %0;" ::rule(uint##bits##_t(value)));
#define TILEC_IN16(n) TILEC_IN(n, 16, "h")
#define TILEC_IN32(n) TILEC_IN(n, 32, "r")
#define TILEC_IN64(n) TILEC_IN(n, 64, "l")
#define TILEC_OUT16(n, value) TILEC_OUT(n, 16, "h", value)
#define TILEC_OUT32(n, value) TILEC_OUT(n, 32, "r", value)
#define TILEC_OUT64(n, value) TILEC_OUT(n, 64, "l", value)

namespace tilec {

template <class T>
T *global(uint64_t address) {
  return static_cast<T *>(__cvta_global_to_generic(address));
}

template <class T, uint32_t alignment = 1>
T *shared(uint32_t address) {
  return static_cast<T *>(__cvta_shared_to_generic(address & -alignment));
}

inline void *byte(void *array, int offset) {
  return static_cast<char *>(array) + offset;
}

/// The value with the low bits of these words.
template <class T, class First, class... Others>
T from_words(First first, Others... others) {
  alignas(alignof(T) > 8 ? alignof(T) : 8) First words[] = {first, others...};
  return *reinterpret_cast<T *>(words);
}

/// Word `number` of a value.
template <class Word, class T>
Word word(const T &value, int number) {
  return reinterpret_cast<const Word *>(&value)[number];
}

/// A function's value as a scalar, converted as by a cast.
template <class T, class From>
T scalar(From value) {
  return (T)value;
}

/// A function's value as a vector, for which any type of its size will do.
template <int bytes, class From>
From vector(From value) {
  static_assert(sizeof(From) == bytes, "the result is not of the dtype's size");
  return value;
}

/// Calls a kernel's entry, whose pointers may be to any type, as in a launch.
template <auto entry>
struct Entry;
template <class... Parameters, void (*entry)(Parameters...)>
struct Entry<entry> {
  template <class... Arguments>
  static void run(Arguments... arguments) {
    static_assert(sizeof...(Parameters) == sizeof...(Arguments),
                  "the entry has another number of parameters");
    entry((Parameters)arguments...);
  }
};

} // namespace tilec
