//===- TileChecks.cpp - Checks that several verifiers share ---------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "TileChecks.h"

using namespace mlir;
using namespace tilec::tile;

int64_t tilec::tile::storageBits(MemRefType type) {
  unsigned width = type.getElementTypeBitWidth();
  return width == 1 ? 8 : width;
}

MemRefType tilec::tile::typeOf(Value buffer) {
  return cast<MemRefType>(buffer.getType());
}

Scope tilec::tile::scopeOf(Value buffer) {
  return cast<ScopeAttr>(typeOf(buffer).getMemorySpace()).getValue();
}

int64_t tilec::tile::extentOf(Value value) {
  Operation *op = value.getDefiningOp();
  if (op && op->hasTrait<OpTrait::ConstantLike>())
    if (auto constant = op->getAttrOfType<IntegerAttr>("value"))
      return constant.getValue().trySExtValue().value_or(ShapedType::kDynamic);
  return ShapedType::kDynamic;
}

std::string tilec::tile::describe(ArrayRef<int64_t> shape) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  stream << '(';
  llvm::interleaveComma(shape, stream, [&](int64_t extent) {
    ShapedType::isDynamic(extent) ? stream << '?' : stream << extent;
  });
  return text + ')';
}

LogicalResult tilec::tile::verifyStatic(Operation *op, Value buffer) {
  ArrayRef<int64_t> shape = typeOf(buffer).getShape();
  if (!typeOf(buffer).hasStaticShape() || llvm::is_contained(shape, 0))
    return op->emitOpError("needs a static shape that is not empty, but got ")
           << describe(shape);
  // Tiles are indexed with i32.
  uint64_t size = 1;
  for (int64_t extent : shape)
    size = llvm::SaturatingMultiply<uint64_t>(size, extent);
  if (size > INT32_MAX)
    return op->emitOpError("needs fewer than 2^31 elements, but got ")
           << describe(shape);
  return success();
}

LogicalResult tilec::tile::verifyRank(Operation *op, Value buffer, size_t count,
                                      StringRef what) {
  if (static_cast<int64_t>(count) == typeOf(buffer).getRank())
    return success();
  return op->emitOpError("has ")
         << count << " " << what << " for a buffer of rank "
         << typeOf(buffer).getRank();
}

LogicalResult tilec::tile::verifyShape(Operation *op, Value target,
                                       ArrayRef<int64_t> expected) {
  if (typeOf(target).getShape() == expected)
    return success();
  return op->emitOpError("needs a target of shape ")
         << describe(expected) << ", but got "
         << describe(typeOf(target).getShape());
}

LogicalResult tilec::tile::verifyVariables(Operation *op, size_t count) {
  Region &region = op->getRegion(0);
  if (region.getNumArguments() == count &&
      llvm::all_of(region.getArgumentTypes(),
                   [](Type type) { return type.isInteger(32); }))
    return success();
  return op->emitOpError("needs ") << count << " variables of type i32";
}

LogicalResult tilec::tile::verifyBlockWide(Operation *op) {
  if (op->getParentOfType<ParallelOp>())
    return op->emitOpError("involves the whole block, so it cannot be inside a "
                           "parallel loop");
  return success();
}

/// Whether `layout` holds every element of `shape`. Nothing can be said of
/// dynamic extents.
static bool covers(DistributedAttr layout, ArrayRef<int64_t> shape) {
  if (layout.getPadded().size() != shape.size())
    return false;
  int64_t last = 0;
  for (auto [padded, extent] : llvm::zip(layout.getPadded(), shape)) {
    if (extent > padded)
      return false;
    last = last * padded + (extent > 0 ? extent - 1 : 0);
  }
  return last < layout.getNumPositions();
}

std::optional<ThreadRange> tilec::tile::threadsAround(Operation *op) {
  if (auto partition = op->getParentOfType<PartitionOp>())
    return ThreadRange{partition.getFirstAttr().getInt(),
                       partition.getThreadsAttr().getInt(), "partition"};
  if (auto kernel = op->getParentOfType<KernelOp>())
    return ThreadRange{0, kernel.getThreadsAttr().getInt(), "kernel"};
  return std::nullopt;
}

Operation *tilec::tile::findAccessor(Operation *op) {
  for (Operation *user : op->getUsers()) {
    Operation *found = isa<SliceOp, ViewOp>(user) ? findAccessor(user) : user;
    if (!isa<SliceOp, ViewOp, AwaitOp>(found))
      return found;
  }
  return op;
}

LogicalResult tilec::tile::verifyCovers(Operation *op, DistributedAttr layout,
                                        ArrayRef<int64_t> shape) {
  if (covers(layout, shape))
    return success();
  return op->emitOpError("has a layout for ")
         << describe(layout.getPadded()) << ", which does not cover "
         << describe(shape);
}

LogicalResult tilec::tile::verifyThreads(Operation *op, DistributedAttr layout,
                                         Operation *user) {
  int64_t threads = layout.getNumThreads();
  std::optional<ThreadRange> range = threadsAround(user);
  if (range && range->count != threads)
    return op->emitOpError("has a layout for ")
           << threads << " threads in a " << range->owner << " of "
           << range->count;
  return success();
}

LogicalResult tilec::tile::verifyLayout(Operation *op, DistributedAttr layout,
                                        ArrayRef<int64_t> shape) {
  return failure(layout && (failed(verifyCovers(op, layout, shape)) ||
                            failed(verifyThreads(op, layout, op))));
}

LogicalResult tilec::tile::verifyCombiner(Operation *op, Combiner combiner,
                                          Value buffer) {
  bool isFloat = isa<FloatType>(typeOf(buffer).getElementType());
  bool isValid = true;
  if (llvm::is_contained({Combiner::And, Combiner::Or, Combiner::Xor},
                         combiner))
    isValid = !isFloat;
  else if (llvm::is_contained({Combiner::MaxNaN, Combiner::MinNaN}, combiner))
    isValid = isFloat;
  else if (combiner == Combiner::Exchange)
    isValid = isa<AtomicOp>(op);
  else if (combiner == Combiner::Increment || combiner == Combiner::Decrement)
    isValid = isa<AtomicOp>(op) && !isFloat;
  if (isValid)
    return success();
  return op->emitOpError("cannot combine ")
         << typeOf(buffer).getElementType() << " with "
         << stringifyCombiner(combiner);
}

LogicalResult tilec::tile::verifyOrder(Operation *op,
                                       std::optional<Order> order,
                                       Order opposite) {
  if (order == opposite || order == Order::AcqRel)
    return op->emitOpError("cannot have the order ") << stringifyOrder(*order);
  return success();
}

LogicalResult tilec::tile::verifyGrid(Operation *op, ValueRange grid,
                                      bool isPersistent) {
  if (grid.empty() || grid.size() > 3)
    return op->emitOpError("needs a grid of 1 to 3 dimensions, but got ")
           << grid.size();
  if (isPersistent && grid.size() != 1)
    return op->emitOpError("is persistent, so it needs a grid of 1 dimension");
  return success();
}

LogicalResult tilec::tile::verifyDim(Operation *op, Value buffer,
                                     uint64_t dim) {
  if (dim < static_cast<uint64_t>(typeOf(buffer).getRank()))
    return success();
  return op->emitOpError("has dim ")
         << static_cast<int64_t>(dim) << " for a buffer of rank "
         << typeOf(buffer).getRank();
}
