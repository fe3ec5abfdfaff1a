//===- TileLaunchOps.cpp - Verifiers and effects of LaunchOps.td ----------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "TileChecks.h"

using namespace mlir;
using namespace tilec::tile;

LogicalResult CacheWindowOp::verify() {
  double ratio = getHitRatio().convertToDouble();
  if (!(0 <= ratio && ratio <= 1))
    return emitOpError("needs a hit ratio from 0 to 1");
  return success();
}

LogicalResult CopyToBlockOp::verify() {
  if (bool(getBarriers()) != bool(getIndex()))
    return emitOpError("needs both barriers and an index, or neither");
  if (getBulk() && !getBarriers())
    return emitOpError("can be bulk only with a barrier");
  return failure(failed(verifyStatic(*this, getSource())) ||
                 failed(verifyBlockWide(*this)));
}

LogicalResult MulticastOp::verify() {
  if (auto kernel = (*this)->getParentOfType<KernelOp>()) {
    uint64_t blocks = 1;
    for (int64_t extent : kernel.getCluster().value_or(ArrayRef<int64_t>()))
      blocks *= extent;
    if (uint64_t(llvm::bit_width(getMask())) > blocks)
      return emitOpError("has a mask for ranks that the cluster lacks");
  }
  return failure(failed(verifyStatic(*this, getSource())) ||
                 failed(verifyBlockWide(*this)));
}

LogicalResult MemoryFenceOp::verify() {
  if (getOrder() == Order::Relaxed)
    return emitOpError("cannot be relaxed");
  if (!llvm::is_contained({"block", "device", "system"}, getAmong()))
    return emitOpError("is among the block, device or system, not ")
           << getAmongAttr();
  return success();
}

static LogicalResult verifyIsa(Operation *op, StringAttr isa) {
  if (isa != "ptx" && isa != "amdgcn")
    return op->emitOpError("knows ptx and amdgcn, not ") << isa;
  return success();
}

LogicalResult HasIsaOp::verify() { return verifyIsa(*this, getIsaAttr()); }

LogicalResult InlineAsmOp::verify() {
  SmallVector<StringRef> rules;
  getConstraints().split(rules, ',', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  auto count = [&](StringRef prefix) -> size_t {
    return llvm::count_if(
        rules, [&](StringRef rule) { return rule.starts_with(prefix); });
  };
  size_t results = count("="), inputs = rules.size() - results - count("~");
  if (results != getNumResults() || inputs != getNumOperands())
    return emitOpError("has constraints for ")
           << results << " results and " << inputs << " inputs, but needs "
           << getNumResults() << " and " << getNumOperands();
  if (getPure() && llvm::any_of(getOperandTypes(), llvm::IsaPred<MemRefType>))
    return emitOpError("cannot be pure and take a buffer");
  return verifyIsa(*this, getIsaAttr());
}

void InlineAsmOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (getPure())
    return;
  effects.emplace_back(MemoryEffects::Read::get());
  effects.emplace_back(MemoryEffects::Write::get());
  for (OpOperand &input : getInputsMutable()) {
    if (!isa<MemRefType>(input.get().getType()))
      continue;
    effects.emplace_back(MemoryEffects::Read::get(), &input);
    effects.emplace_back(MemoryEffects::Write::get(), &input);
  }
}
