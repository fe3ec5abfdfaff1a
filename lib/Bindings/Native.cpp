//===- Native.cpp - What tilec adds to MLIR's Python bindings -------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//
//
// The functions are documented in python/tilec/_mlir/native.pyi.
//
//===----------------------------------------------------------------------===//

#include "tilec/Registration.h"
#include "tilec/Target/Emit.h"
#include "tilec/Target/Link.h"

#include "mlir/Bindings/Python/IRCore.h"
#include "mlir/Bindings/Python/Nanobind.h"
#include "mlir/CAPI/IR.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "llvm/ADT/SetVector.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/tuple.h>

namespace nb = nanobind;
using namespace nb::literals;
using namespace mlir;
using namespace mlir::python::MLIR_BINDINGS_PYTHON_DOMAIN;

namespace {
/// Reaches Python as `native.EmitError`.
struct EmitError : std::runtime_error {
  using std::runtime_error::runtime_error;
};
} // namespace

template <typename T>
static T valueOrThrow(llvm::Expected<T> expected) {
  if (!expected)
    throw EmitError(llvm::toString(expected.takeError()));
  return std::move(*expected);
}

static Operation *fromPython(PyOperationBase &op) {
  return unwrap(op.getOperation().get());
}

static PyOperationRef getReference(Operation *op) {
  return PyOperation::forOperation(
      PyMlirContext::forContext(wrap(op->getContext())), wrap(op));
}

static nb::object toPython(Operation *op) {
  return op ? getReference(op)->createOpView() : nb::none();
}

static nb::object toPython(Value value) {
  Operation *owner = value.getDefiningOp();
  if (!owner)
    owner = value.getParentBlock()->getParentOp();
  return PyValue(getReference(owner), wrap(value)).maybeDownCast();
}

static std::tuple<std::string, std::string, std::vector<std::string>>
emit(PyOperationBase &module, std::string triple, std::string cpu,
     std::string features, const std::vector<std::filesystem::path> &link) {
  tilec::TranslatedModule translated = valueOrThrow(
      tilec::translate(fromPython(module), {std::move(triple), std::move(cpu),
                                            std::move(features)}));

  std::vector<std::string> libraries(link.begin(), link.end());
  nb::gil_scoped_release unlocked;
  tilec::Emission emission =
      valueOrThrow(tilec::emit(std::move(translated), libraries));
  return {std::move(emission.llvmIR), std::move(emission.assembly),
          std::move(emission.remarks)};
}

static nb::bytes assembleAndLink(const std::string &assembly,
                                 std::string triple, std::string cpu,
                                 std::string features) {
  std::string binary;
  {
    nb::gil_scoped_release unlocked;
    binary = valueOrThrow(tilec::assembleAndLink(
        assembly, {std::move(triple), std::move(cpu), std::move(features)}));
  }
  return nb::bytes(binary.data(), binary.size());
}

static const char *getEffectName(const MemoryEffects::Effect *effect) {
  if (isa<MemoryEffects::Read>(effect))
    return "read";
  if (isa<MemoryEffects::Write>(effect))
    return "write";
  return isa<MemoryEffects::Allocate>(effect) ? "allocate" : "free";
}

static std::optional<nb::list> getMemoryEffects(PyOperationBase &pyOp) {
  Operation *op = fromPython(pyOp);
  SmallVector<MemoryEffects::EffectInstance> effects;
  if (auto interface = dyn_cast<MemoryEffectOpInterface>(op))
    interface.getEffects(effects);
  else if (!op->hasTrait<OpTrait::HasRecursiveMemoryEffects>())
    return std::nullopt;

  nb::list result;
  for (const MemoryEffects::EffectInstance &effect : effects) {
    Value value = effect.getValue();
    result.append(nb::make_tuple(getEffectName(effect.getEffect()),
                                 value ? toPython(value) : nb::none()));
  }
  return result;
}

template <typename Ops>
static nb::list toList(Ops &&ops) {
  nb::list list;
  for (Operation *op : ops)
    list.append(toPython(op));
  return list;
}

using Names = std::vector<std::string>;

static bool isNamed(Operation *op, const Names &names) {
  return llvm::is_contained(names, op->getName().getStringRef());
}

static void collectUsers(Value value, const Names &views,
                         SetVector<Operation *> &users) {
  for (Operation *user : value.getUsers()) {
    if (isNamed(user, views))
      collectUsers(user->getResult(0), views, users);
    else
      users.insert(user);
  }
}

static nb::list getUsers(PyValue &value, const Names &names,
                         const Names &views) {
  SetVector<Operation *> users;
  collectUsers(unwrap(value.get()), views, users);
  return toList(llvm::make_filter_range(users, [&](Operation *user) {
    return names.empty() || isNamed(user, names);
  }));
}

static nb::list getStatementsUsing(PyBlock &block, std::vector<PyValue> buffers,
                                   const Names &views) {
  SetVector<Operation *> users, found;
  for (PyValue &buffer : buffers)
    collectUsers(unwrap(buffer.get()), views, users);
  for (Operation *user : users)
    if (Operation *holder = unwrap(block.get())->findAncestorOpInBlock(*user))
      found.insert(holder);

  SmallVector<Operation *> statements = found.takeVector();
  llvm::sort(statements, std::mem_fn(&Operation::isBeforeInBlock));
  return toList(statements);
}

static nb::list walk(PyOperationBase &root, const Names &names) {
  SmallVector<Operation *> found;
  fromPython(root)->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (names.empty() || isNamed(op, names))
      found.push_back(op);
  });
  return toList(found);
}

static nb::object cloneMapped(PyOperationBase &pyOp, const nb::dict &pyMapping,
                              PyInsertionPoint &ip) {
  // Looking up only the operands keeps cloning a block op by op linear, however
  // large the mapping grows.
  Operation *op = fromPython(pyOp);
  IRMapping mapping;
  op->walk([&](Operation *nested) {
    for (Value operand : nested->getOperands()) {
      nb::object replacement = pyMapping.attr("get")(toPython(operand));
      if (!replacement.is_none())
        mapping.map(operand, unwrap(nb::cast<PyValue &>(replacement).get()));
    }
  });

  // Values defined inside `op` always follow their own clones.
  op->walk([&](Block *block) {
    for (Value argument : block->getArguments())
      mapping.erase(argument);
  });

  Operation *copy = op->clone(mapping);
  PyOperationRef pyCopy =
      PyOperation::createDetached(pyOp.getOperation().getContext(), wrap(copy));
  ip.insert(*pyCopy.get());
  for (auto [from, to] : llvm::zip_equal(op->getResults(), copy->getResults()))
    pyMapping[toPython(from)] = toPython(to);
  return pyCopy.releaseObject();
}

NB_MODULE(_tilec, m) {
  m.def(
      "register_dialects",
      [](PyDialectRegistry &registry) {
        tilec::registerDialects(*unwrap(registry.get()));
      },
      "registry"_a);
  m.def("register_passes", &tilec::registerPasses);

  nb::exception<EmitError>(m, "EmitError", PyExc_RuntimeError);
  m.def("emit", &emit, "module_op"_a, "triple"_a, "cpu"_a, "features"_a,
        "link"_a);
  m.def("assemble_and_link", &assembleAndLink, "assembly"_a, "triple"_a,
        "cpu"_a, "features"_a);

  m.def("memory_effects", &getMemoryEffects, "op"_a);
  m.def(
      "is_pure", [](PyOperationBase &op) { return isPure(fromPython(op)); },
      "op"_a);
  m.def(
      "is_effect_free",
      [](PyOperationBase &op) { return isMemoryEffectFree(fromPython(op)); },
      "op"_a);
  m.def(
      "previous",
      [](PyOperationBase &op) {
        return toPython(fromPython(op)->getPrevNode());
      },
      "op"_a);
  m.def("statements_using", &getStatementsUsing, "block"_a, "buffers"_a,
        "views"_a);
  m.def("users", &getUsers, "value"_a, "names"_a, "views"_a);
  m.def("walk", &walk, "root"_a, "names"_a);
  m.def("clone", &cloneMapped, "op"_a, "mapping"_a, "ip"_a);
}
