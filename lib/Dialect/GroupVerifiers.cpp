//===- GroupVerifiers.cpp - Verifiers of TMA and wgmma driven by hand -----===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "TileChecks.h"

using namespace mlir;
using namespace tilec::tile;

static int64_t bitsOf(MemRefType type) {
  return type.getNumElements() * storageBits(type);
}

/// What `cuTensorMapEncodeTiled` asks of a box.
static LogicalResult verifyBox(Operation *op, ArrayRef<int64_t> box,
                               MemRefType tensor, int64_t swizzle) {
  if (box.empty() || box.size() > 5)
    return op->emitOpError("needs a box of 1 to 5 dimensions");
  if (llvm::any_of(box, [](int64_t each) { return each < 1 || each > 256; }))
    return op->emitOpError("needs box extents from 1 to 256");
  int64_t rowBits = box.back() * storageBits(tensor);
  if (rowBits % 128 || (swizzle && rowBits > 8 * swizzle))
    return op->emitOpError("needs box rows that are a multiple of 16 bytes, "
                           "and no wider than a swizzle");
  return success();
}

LogicalResult BulkFetchOp::verify() {
  MemRefType source = getSource().getType(), target = getTarget().getType();
  if (std::optional<uint64_t> swizzle = getSwizzle())
    return verifyBox(*this, source.getShape(), source, *swizzle);
  if (source.getShape() != target.getShape() ||
      source.getElementType() != target.getElementType())
    return emitOpError("needs two sides of one shape and element type");
  return success();
}

LogicalResult TensorMapOp::verify() {
  MemRefType tensor = getTensor().getType();
  if (int64_t(getBox().size()) != tensor.getRank())
    return emitOpError("needs a box extent for each dimension");
  if (getTf32() && !tensor.getElementType().isF32())
    return emitOpError("can round only f32 to TF32");
  return verifyBox(*this, getBox(), tensor, getSwizzle());
}

LogicalResult PickRowsOp::verify() {
  MemRefType result = getType();
  if (getSource().getType().getRank() != 2 || result.getRank() != 2 ||
      !result.hasStaticShape() || result.getDimSize(0) != 4 ||
      getRows().size() != 4)
    return emitOpError("needs a matrix, and four rows of a static width");
  if (!llvm::all_of((*this)->getUsers(),
                    llvm::IsaPred<BulkFetchOp, BulkStoreOp>))
    return emitOpError("is only for tile.bulk_fetch and tile.bulk_store");
  return success();
}

LogicalResult CommitGroupOp::verify() {
  if (getQueue() != Queue::Gemm && getQueue() != Queue::Store)
    return emitOpError("needs the gemm or the store queue");
  return success();
}

LogicalResult TryCancelOp::verify() {
  MemRefType target = getTarget().getType();
  if (!target.hasStaticShape() || target.getRank() != 1 ||
      bitsOf(target) != 128)
    return emitOpError("needs a target of 16 bytes in one dimension");
  return success();
}

LogicalResult WgmmaOp::verify() {
  if (bool(getA()) == bool(getAMatrix()))
    return emitOpError("needs either registers or a descriptor for a");
  if (getA() && (bitsOf(getA().getType()) != 128 || getTransposeA()))
    return emitOpError("needs 16 bytes of registers for a, not transposed");
  int64_t sums = getC().getType().getNumElements();
  if (sums < 4 || sums > 128 || sums % 4)
    return emitOpError("needs 4 to 128 elements of c, in multiples of 4");
  if ((*this)->getParentOfType<ParallelOp>())
    return emitOpError("involves a whole warpgroup, so it cannot be inside a "
                       "parallel loop");
  return success();
}
