//===- Module.cpp - The module tilec.runtime._launch ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

// The classes are documented in python/tilec/runtime/_launch.pyi.

#include "tilec/Launch/Plan.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

using namespace tilec::launch;
using namespace nb::literals;

using Registers = std::vector<Register>;

static void bindTape(nb::module_ &m) {
  nb::enum_<Op>(m, "Op")
      .value("add", Op::Add)
      .value("sub", Op::Sub)
      .value("mul", Op::Mul)
      .value("floordiv", Op::FloorDiv)
      .value("mod", Op::Mod)
      .value("lshift", Op::LShift)
      .value("rshift", Op::RShift)
      .value("and_", Op::And)
      .value("or_", Op::Or)
      .value("xor", Op::Xor)
      .value("eq", Op::Eq)
      .value("ne", Op::Ne)
      .value("lt", Op::Lt)
      .value("le", Op::Le)
      .value("require", Op::Require)
      .value("to_double", Op::ToDouble)
      .value("to_single", Op::ToSingle)
      .value("call", Op::Call);

  using Fields = std::tuple<Op, Register, Register, Register>;
  nb::class_<Tape>(m, "Tape")
      .def("__init__",
           [](Tape *self, nb::dict pins, nb::list constants,
              std::vector<Fields> instructions,
              std::vector<nb::object> functions) {
             Tape tape;
             for (auto [input, value] : pins)
               tape.pins.emplace_back(nb::cast<Register>(input), toWord(value));
             for (nb::handle constant : constants)
               tape.constants.push_back(toWord(constant));
             for (auto [op, result, left, right] : instructions)
               tape.instructions.push_back({op, result, left, right});
             tape.functions = std::move(functions);
             new (self) Tape(std::move(tape));
           })
      .def("run", [](const Tape &tape, nb::list values) -> nb::object {
        Words inputs, registers;
        for (nb::handle value : values)
          inputs.push_back(toWord(value));
        if (!tape.run(inputs, registers))
          return nb::none();
        nb::list results;
        for (Word word : registers)
          results.append(toPython(word));
        return results;
      });
}

static void bindDriver(nb::module_ &m) {
  nb::class_<Device>(m, "Device");
  nb::class_<CudaDevice, Device>(m, "CudaDevice")
      .def(nb::init<int, nb::object, uintptr_t, uintptr_t, uintptr_t, uintptr_t,
                    uintptr_t, uintptr_t>());
  nb::class_<HipDevice, Device>(m, "HipDevice")
      .def(nb::init<int, nb::object, uintptr_t, uintptr_t, uintptr_t>());

  nb::enum_<Convention>(m, "Convention")
      .value("plain", Convention::Plain)
      .value("cooperative", Convention::Cooperative)
      .value("extended", Convention::Extended);
  nb::class_<Function>(m, "Function")
      .def("__init__",
           [](Function *self, std::string name, Convention convention,
              uintptr_t entry, uintptr_t handle, uint32_t threads,
              uint32_t sharedBytes, decltype(Function::layout) layout,
              nb::bytes attributes) {
             new (self) Function{
                 name,    convention,
                 entry,   handle,
                 threads, sharedBytes,
                 layout,  std::string(attributes.c_str(), attributes.size())};
           });
}

static void bindPlan(nb::module_ &m) {
  nb::class_<Allocation>(m, "Allocation")
      .def(nb::init<Register, Registers, Registers, nb::object, nb::object,
                    nb::object>(),
           "result"_a, "shape"_a, "strides"_a, "dtype"_a, "allocate"_a,
           "allocate_here"_a.none());
  nb::class_<Encoding>(m, "Encoding")
      .def("__init__", [](Encoding *self, Register address, Registers sizes,
                          Registers strides, std::vector<uint32_t> box,
                          std::array<int32_t, 5> format, uint32_t clearedBits) {
        if (sizes.size() > TensorMapFields::kMaxRank ||
            box.size() != sizes.size() || strides.size() + 1 != sizes.size())
          throw nb::value_error("a tensor map has 1 to 5 dimensions");
        auto [element, interleave, swizzle, promotion, fill] = format;
        new (self) Encoding{address,
                            sizes,
                            strides,
                            box,
                            {element, interleave, swizzle, promotion, fill},
                            clearedBits};
      });
  nb::class_<Launch>(m, "Launch")
      .def(nb::init<Function, decltype(Launch::grid), std::vector<uint32_t>,
                    decltype(Launch::window), nb::object, nb::object>(),
           "function"_a, "grid"_a, "arguments"_a, "window"_a.none(),
           "set_aside"_a, "pin"_a);
  nb::class_<Plan>(m, "Plan").def(
      nb::init<Tape, std::vector<Allocation>, size_t, std::vector<size_t>,
               std::vector<Encoding>, std::vector<Launch>,
               std::shared_ptr<Device>, nb::object, nb::list, nb::object>());
}

NB_MODULE(_launch, m) {
  // Kernels are often globals, which Python need not destroy when it exits.
  nb::set_leak_warnings(false);
  bindTape(m);
  bindDriver(m);
  bindPlan(m);

  nb::class_<Torch>(m, "Torch")
      .def(nb::init<nb::callable, size_t, std::vector<uint16_t>, nb::dict>());
  nb::class_<Reader>(m, "Reader")
      .def(nb::init<nb::type_object, std::vector<nb::type_object>, nb::handle,
                    nb::object, Torch>(),
           "tensor_type"_a, "plain_types"_a, "exchange_api"_a.none(),
           "describe"_a, "torch"_a)
      .def(
          "words",
          [](const Reader &reader, nb::handle value) -> nb::object {
            Arguments arguments(std::pmr::new_delete_resource());
            if (!reader.read(value, arguments))
              return nb::none();
            nb::list words;
            for (Word word : arguments.words)
              words.append(toPython(word));
            return words;
          },
          "value"_a.none());
  nb::class_<Dispatcher>(m, "Dispatcher")
      .def(nb::init<Reader, size_t>())
      .def("add", &Dispatcher::add)
      .def("forget", &Dispatcher::forget)
      .def("call", &Dispatcher::call)
      .def("__len__", &Dispatcher::size);
}
