//===- TileExternOps.cpp - Verifiers and effects of ExternOps.td ----------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Dialect/Tile.h"

using namespace mlir;
using namespace tilec::tile;

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

static void addOrder(Effects &effects) {
  effects.emplace_back(MemoryEffects::Read::get(), ControlResource::get());
  effects.emplace_back(MemoryEffects::Write::get(), ControlResource::get());
}

static void addAllMemory(Effects &effects) {
  effects.emplace_back(MemoryEffects::Read::get());
  effects.emplace_back(MemoryEffects::Write::get());
}

LogicalResult CallExternOp::verify() {
  for (StringRef parameter : getParameters().getAsValueRange<StringAttr>())
    if (!llvm::is_contained({"value", "element", "pointer", "registers",
                             "barrier", "barriers", "descriptor", "string"},
                            parameter.split(' ').first))
      return emitOpError("has no kind of parameter \"") << parameter << "\"";
  if (getReturns().has_value() == getOutputs().empty())
    return emitOpError("needs `returns` if and only if it has results");
  return success();
}

void CallExternOp::getEffects(Effects &effects) {
  addOrder(effects);
  addAllMemory(effects);
  for (OpOperand &input : getInputsMutable()) {
    if (!isa<MemRefType>(input.get().getType()))
      continue;
    effects.emplace_back(MemoryEffects::Read::get(), &input);
    effects.emplace_back(MemoryEffects::Write::get(), &input);
  }
}

LogicalResult InlinedCallOp::verify() {
  TypeRange types = getInputs().getTypes();
  for (auto [number, type] : llvm::enumerate(types)) {
    auto buffer = dyn_cast<MemRefType>(type);
    size_t count = buffer ? buffer.getRank() : isa<MBarriersType>(type);
    TypeRange indices = types.drop_front(number + 1).take_front(count);
    if (indices.size() < count ||
        !llvm::all_of(indices, llvm::IsaPred<IntegerType>))
      return emitOpError("needs ")
             << count << " indices after input " << number;
  }
  for (ArrayRef<int64_t> numbers : {getReads(), getWrites()})
    for (uint64_t number : numbers)
      if (number >= types.size() || !isa<MemRefType>(types[number]))
        return emitOpError("accesses input ")
               << static_cast<int64_t>(number) << ", which is no buffer";
  return success();
}

void InlinedCallOp::getEffects(Effects &effects) {
  if (getOrdered() || getFence())
    addOrder(effects);
  if (getFence())
    addAllMemory(effects);
  for (int64_t number : getReads())
    effects.emplace_back(MemoryEffects::Read::get(),
                         &getOperation()->getOpOperand(number));
  for (int64_t number : getWrites())
    effects.emplace_back(MemoryEffects::Write::get(),
                         &getOperation()->getOpOperand(number));
}
