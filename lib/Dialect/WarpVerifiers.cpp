//===- WarpVerifiers.cpp - Verifiers of thread and warp instructions ------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "TileChecks.h"

using namespace mlir;
using namespace tilec::tile;

static LogicalResult verifyBytes(Operation *op, StringRef name, MemRefType run,
                                 ArrayRef<int64_t> sizes) {
  int64_t bits = run.getNumElements() * storageBits(run);
  if (bits % 8 == 0 && llvm::is_contained(sizes, bits / 8))
    return success();
  InFlightDiagnostic error = op->emitOpError("needs a ") << name << " of ";
  llvm::interleave(sizes, error, " or ");
  return error << " bytes, but got " << bits << " bits";
}

/// The iterations of a parallel loop do not map to threads in any stated way.
static LogicalResult verifyPerThread(Operation *op) {
  if (op->getParentOfType<ParallelOp>())
    return op->emitOpError("involves a whole warp, so it cannot be inside a "
                           "parallel loop");
  return success();
}

/// The `lanes` hold each element of the three matrices once.
template <typename Op>
static LogicalResult verifyMatrices(Op op, int64_t lanes,
                                    bool isSparse = false) {
  ArrayRef<int64_t> shape = op.getShape();
  if (llvm::any_of(shape, [](int64_t each) { return each < 1 || each > 256; }))
    return op.emitOpError("needs extents from 1 to 256");
  int64_t m = shape[0], n = shape[1], k = shape[2];
  std::tuple<StringRef, MemRefType, int64_t> matrices[] = {
      {"a", op.getA().getType(), isSparse ? m * k / 2 : m * k},
      {"b", op.getB().getType(), k * n},
      {"c", op.getC().getType(), m * n}};
  for (auto [name, type, elements] : matrices)
    if (type.getNumElements() * lanes != elements)
      return op.emitOpError("needs the ")
             << elements << " elements of " << name << " spread over " << lanes
             << " lanes, but each has " << type.getNumElements();
  return verifyPerThread(op);
}

LogicalResult AsyncCopyOp::verify() {
  return verifyBytes(*this, "source", getSource().getType(), {4, 8, 16});
}

LogicalResult LoadMatricesOp::verify() {
  return failure(
      failed(verifyBytes(*this, "row", getRow().getType(), {16})) ||
      failed(verifyBytes(*this, "target", getTarget().getType(), {4, 8, 16})) ||
      failed(verifyPerThread(*this)));
}

LogicalResult MmaOp::verify() {
  if (getSelector() > (getMetadata() ? 3 : 0))
    return emitOpError("has no sparsity selector ") << getSelector();
  return verifyMatrices(*this, 32, bool(getMetadata()));
}

LogicalResult MfmaOp::verify() { return verifyMatrices(*this, 64); }
