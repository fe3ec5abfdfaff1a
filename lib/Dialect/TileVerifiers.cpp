//===- TileVerifiers.cpp - Verifiers of tile ops --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "TileChecks.h"

#include "mlir/IR/Builders.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "llvm/ADT/SmallVectorExtras.h"

using namespace mlir;
using namespace tilec::tile;

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

LogicalResult TensorOp::verify() {
  if (failed(verifyRank(*this, getResult(), getSizes().size(), "sizes")))
    return failure();
  if (getNumOperands() % 2 == 0)
    return emitOpError("needs a stride for each size");
  for (auto [size, extent] : llvm::zip(getSizes(), getType().getShape())) {
    int64_t given = extentOf(size);
    if (ShapedType::isStatic(extent) && ShapedType::isStatic(given) &&
        given != extent)
      return emitOpError("has size ")
             << given << " where its type has " << extent;
  }
  if (getPadding() && getPadding()->getType() != getScalarType(getType()))
    return emitOpError("needs padding of type ") << getScalarType(getType());
  return success();
}

static bool fitsTensorMemory(MemRefType type) {
  ArrayRef<int64_t> shape = type.getShape();
  int64_t bits = type.getElementTypeBitWidth();
  return shape.size() >= 2 && shape[shape.size() - 2] % 64 == 0 &&
         llvm::is_contained({8, 16, 32}, bits) && shape.back() * bits % 32 == 0;
}

LogicalResult AllocOp::verify() {
  Scope scope = scopeOf(getResult());
  if (size_t count = getSizes().size()) {
    bool isBounded = getType().getRank() == 1 && count == 1;
    if (scope != Scope::Shared || getLayout() || getStages() ||
        (count != getType().getNumDynamicDims() && !isBounded))
      return emitOpError("can have sizes only in plain shared memory, one for "
                         "each dynamic dimension");
    return success();
  }
  if (failed(verifyStatic(*this, getResult())))
    return failure();
  if (scope != Scope::Shared && scope != Scope::Tmem &&
      (getStages() || getOffset()))
    return emitOpError("can have stages or an offset only in shared or tensor "
                       "memory");
  if ((getStaging() && scope != Scope::Shared) || (getBand() && !getStaging()))
    return emitOpError("can be staging only in shared memory, and can have a "
                       "band only if it is staging");
  if (scope == Scope::Tmem && !fitsTensorMemory(getType()))
    return emitOpError("in tensor memory needs a multiple of 64 rows of whole "
                       "32-bit cells, and elements of 8 to 32 bits");
  ArrayRef<int64_t> shape = getType().getShape();
  if (getFolded() && (scope != Scope::Tmem || shape.end()[-2] % 128 == 0))
    return emitOpError(
        "can be folded only in tensor memory, with bands of 64 rows");
  Attribute layout = getLayoutAttr();
  int64_t bits = storageBits(getType());
  if (getUnpacked() && scope != Scope::Tmem &&
      !(bits == 4 && isa_and_nonnull<SwizzledAttr>(layout)))
    return emitOpError("can be unpacked only in tensor memory, or with "
                       "swizzled elements of 4 bits");
  if (!layout)
    return success();
  auto swizzled = dyn_cast<SwizzledAttr>(layout);
  auto mapped = dyn_cast<MappedAttr>(layout);
  if (scope != (swizzled || mapped ? Scope::Shared : Scope::Fragment))
    return emitOpError("cannot give a ")
           << stringifyScope(scope) << " buffer the layout " << layout;
  if (mapped)
    return verifyRank(*this, getResult(),
                      mapped.getMap().getValue().getNumDims());
  if (!swizzled)
    return verifyCovers(*this, cast<DistributedAttr>(layout), shape);
  if (shape.size() < 2 ||
      shape.back() * (getUnpacked() ? 8 : bits) % (8 * swizzled.getBytes()))
    return emitOpError("needs rows that are a multiple of ")
           << swizzled.getBytes() << " bytes";
  return success();
}

LogicalResult SliceOp::verify() {
  if (failed(verifyRank(*this, getSource(), getOrigin().size())) ||
      failed(verifyRank(*this, getResult(), getDims().size(), "dims")) ||
      failed(verifyStatic(*this, getResult())))
    return failure();
  MemRefType source = getSource().getType();
  if (source.getElementType() != getType().getElementType() ||
      source.getMemorySpace() != getType().getMemorySpace())
    return emitOpError("cannot change the element type or the scope");
  int64_t previous = -1;
  for (int64_t dim : getDims()) {
    if (dim <= previous || dim >= source.getRank())
      return emitOpError("needs increasing dims below ") << source.getRank();
    previous = dim;
  }
  // A slice has no bounds of its own, and those of a tensor are checked.
  if (scopeOf(getSource()) == Scope::Global ||
      getSource().getDefiningOp<SliceOp>())
    return success();
  for (auto [dim, extent] : llvm::zip(getDims(), getType().getShape()))
    if (!source.isDynamicDim(dim) && extent > source.getDimSize(dim))
      return emitOpError("takes ")
             << extent << " elements along dim " << dim
             << " of a buffer of shape " << describe(source.getShape());
  return success();
}

LogicalResult ViewOp::verify() {
  if (failed(verifyStatic(*this, getSource())) ||
      failed(verifyStatic(*this, getResult())))
    return failure();
  if (scopeOf(getSource()) != scopeOf(getResult()))
    return emitOpError("cannot change the scope");
  auto bits = [](MemRefType type) {
    return type.getNumElements() * storageBits(type);
  };
  if (bits(getSource().getType()) != bits(getType()))
    return emitOpError("views ")
           << bits(getSource().getType()) << " bits as " << bits(getType());
  return success();
}

LogicalResult ClipOp::verify() {
  if (getDim() >= static_cast<uint64_t>(getType().getRank()))
    return emitOpError("needs a dim below ") << getType().getRank();
  if (getSource().getDefiningOp<SliceOp>())
    return emitOpError("must clip a tensor before it is sliced");
  return success();
}

LogicalResult RemapOp::verifyRegions() {
  if (failed(verifyVariables(*this, getType().getRank())))
    return failure();
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || !yield.getValue())
    return emitOpError("must yield an offset");
  if (!llvm::all_of(*getBody(),
                    [](Operation &op) { return isMemoryEffectFree(&op); }))
    return emitOpError("must compute its offset from the indices alone");
  return success();
}

LogicalResult LoadOp::verify() {
  return failure(failed(verifyRank(*this, getBuffer(), getIndices().size())) ||
                 failed(verifyOrder(*this, getOrder(), Order::Release)));
}

LogicalResult StoreOp::verify() {
  return failure(failed(verifyRank(*this, getBuffer(), getIndices().size())) ||
                 failed(verifyOrder(*this, getOrder(), Order::Acquire)));
}

LogicalResult AtomicOp::verify() {
  return failure(failed(verifyRank(*this, getBuffer(), getIndices().size())) ||
                 failed(verifyCombiner(*this, getCombiner(), getBuffer())));
}

//===----------------------------------------------------------------------===//
// Kernels and loops
//===----------------------------------------------------------------------===//

LogicalResult KernelOp::verify() {
  if (failed(verifyGrid(*this, getGrid(), getPersistent())))
    return failure();
  if ((*this)->getParentOfType<KernelOp>())
    return emitOpError("cannot be inside another kernel");
  return verifyVariables(*this, getGrid().size());
}

/// An allocation cannot check its own users, which are verified after it.
LogicalResult KernelOp::verifyRegions() {
  WalkResult result = walk([](AllocOp alloc) -> WalkResult {
    auto layout = dyn_cast_if_present<DistributedAttr>(alloc.getLayoutAttr());
    return failure(layout &&
                   failed(verifyThreads(alloc, layout, findAccessor(alloc))));
  });
  return failure(result.wasInterrupted());
}

LogicalResult ParallelOp::verify() {
  SmallVector<int64_t> shape = llvm::map_to_vector(getExtents(), extentOf);
  return failure(failed(verifyVariables(*this, shape.size())) ||
                 failed(verifyBlockWide(*this)) ||
                 failed(verifyLayout(*this, getLayoutAttr(), shape)));
}

LogicalResult PipelineOp::verify() {
  if (getStatementStages().value_or(ArrayRef<int64_t>()).size() !=
      getStatementOrder().value_or(ArrayRef<int64_t>()).size())
    return emitOpError("needs a stage and an order for each statement");
  return failure(failed(verifyVariables(*this, 1)) ||
                 failed(verifyBlockWide(*this)));
}

LogicalResult YieldOp::verify() {
  if (getValue() && !isa<RemapOp>((*this)->getParentOp()))
    return emitOpError("can yield a value only to a remap");
  return success();
}

//===----------------------------------------------------------------------===//
// Tile operations
//===----------------------------------------------------------------------===//

LogicalResult CopyOp::verify() {
  ArrayRef<int64_t> shape = getSource().getType().getShape();
  bool isPerThread = scopeOf(getSource()) == Scope::Local ||
                     scopeOf(getTarget()) == Scope::Local;
  bool reachesTmem = scopeOf(getSource()) == Scope::Tmem ||
                     scopeOf(getTarget()) == Scope::Tmem;
  if (isPerThread && reachesTmem)
    return emitOpError("cannot be between tensor memory and a local buffer");
  if ((getSkipFirstFence() || getSkipLastFence()) && !reachesTmem)
    return emitOpError("has fences to skip only if it reaches tensor memory");
  if (getSkipWait() &&
      !(getSkipLastFence() && scopeOf(getTarget()) == Scope::Tmem))
    return emitOpError("can skip its wait only if it stores to tensor memory "
                       "and skips its last fence too");
  return failure(failed(verifyStatic(*this, getSource())) ||
                 failed(verifyShape(*this, getTarget(), shape)) ||
                 (!isPerThread && failed(verifyBlockWide(*this))) ||
                 failed(verifyLayout(*this, getLayoutAttr(), shape)));
}

LogicalResult FillOp::verify() {
  ArrayRef<int64_t> shape = getTarget().getType().getShape();
  bool isPerThread = scopeOf(getTarget()) == Scope::Local;
  return failure(failed(verifyStatic(*this, getTarget())) ||
                 (!isPerThread && failed(verifyBlockWide(*this))) ||
                 failed(verifyLayout(*this, getLayoutAttr(), shape)));
}

/// Whether `buffer` is tensor memory for whole chunks of scales of `rows` rows.
static bool holdsScales(Value buffer, int64_t rows) {
  MemRefType type = typeOf(buffer);
  int64_t bands = (std::max<int64_t>(rows, 1) + 127) / 128;
  return scopeOf(buffer) == Scope::Tmem && type.getRank() == 2 &&
         type.getElementTypeBitWidth() == 32 && type.getDimSize(0) == 128 &&
         type.getDimSize(1) > 0 && type.getDimSize(1) % (4 * bands) == 0;
}

LogicalResult CopyScalesOp::verify() {
  MemRefType source = getSource().getType();
  int64_t bands = std::min<uint64_t>(getBands(), 512);
  if (!source.hasStaticShape() || !holdsScales(getTarget(), 128 * bands) ||
      source.getNumElements() * source.getElementTypeBitWidth() !=
          getTarget().getType().getDimSize(1) * 1024)
    return emitOpError("needs 4 columns of 128 cells for each 512 bytes, and "
                       "as many of those in each band");
  return verifyBlockWide(*this);
}

LogicalResult AcquireOp::verify() {
  if (!getSkipEmptyWait())
    return success();
  bool isRepeated =
      llvm::count_if(getChannel().getUsers(), llvm::IsaPred<AcquireOp>) > 1;
  for (Operation *op = *this; op && !isa<KernelOp>(op); op = op->getParentOp())
    isRepeated |= isa<LoopLikeOpInterface, PipelineOp>(op);
  if (isRepeated)
    return emitOpError(
        "can skip its wait only if the channel is acquired once");
  return success();
}

LogicalResult BulkLoadOp::verify() {
  if (!getMulticast())
    return success();
  auto kernel = (*this)->getParentOfType<KernelOp>();
  if (!kernel || !kernel.getCluster() ||
      llvm::any_of(*getMulticast(),
                   [](int64_t dim) { return dim < 0 || dim > 2; }))
    return emitOpError("can multicast only along the dimensions of a cluster");
  return success();
}

static LogicalResult verifyScales(GemmOp op, int64_t m, int64_t n, int64_t k) {
  Value a = op.getScaleA(), b = op.getScaleB();
  if (op.getScaleType() || op.getScaleDepths() || op.getKStart() ||
      (a && scopeOf(a) == Scope::Tmem) || (b && scopeOf(b) == Scope::Tmem)) {
    if (a && b && holdsScales(a, m) && holdsScales(b, n) && op.getScaleType() &&
        op.getScaleDepths() && scopeOf(op.getC()) == Scope::Tmem)
      return success();
    return op.emitOpError(
        "with scales in tensor memory needs C there, whole "
        "chunks for both operands, their type and their depths");
  }
  if (!a && !b)
    return success();
  if (!a || !b)
    return op.emitOpError("needs scales for both operands or for neither");
  for (Value operand : {Value(op.getC()), a, b})
    if (!isa<FloatType>(typeOf(operand).getElementType()))
      return op.emitOpError("with scales needs floats");

  ArrayRef<int64_t> aShape = typeOf(a).getShape(),
                    bShape = typeOf(b).getShape();
  int64_t blocks = aShape.empty() ? 0 : aShape.back();
  if (blocks > 0 && k % blocks == 0 && aShape.equals({m, blocks}) &&
      bShape.equals({n, blocks}))
    return success();
  return op.emitOpError("needs scales of ")
         << m << " and " << n << " rows that cut a K of " << k
         << " into the same blocks, but got " << describe(aShape) << " and "
         << describe(bShape);
}

static LogicalResult verifyMetadata(GemmOp op, int64_t m, int64_t k) {
  bool isTransposed = op.getTransposeMetadata();
  if (!op.getMetadata())
    return isTransposed ? op.emitOpError("has no metadata to transpose")
                        : success();
  if (op.getScaleA() || op.getPair())
    return op.emitOpError("with metadata takes no scales, and is no pair");
  MemRefType type = op.getMetadata().getType();
  Type word = type.getElementType();
  if (type.getRank() != 2 ||
      !(word.isInteger(8) || word.isInteger(16) || word.isInteger(32)))
    return op.emitOpError("needs metadata that is a matrix of integers of 8, "
                          "16 or 32 bits");
  int64_t width = storageBits(op.getA().getType());
  if (width < 8 || width > 32)
    return op.emitOpError("with metadata needs elements of 8 to 32 bits");
  int64_t bits = width == 32 ? 2 * k : k;
  if (type.hasStaticShape() && type.getDimSize(isTransposed) == m &&
      type.getDimSize(!isTransposed) * storageBits(type) == bits)
    return success();
  return op.emitOpError("needs ")
         << bits << " bits of metadata for each of " << m << " rows, but got "
         << describe(type.getShape()) << " of " << word;
}

LogicalResult GemmOp::verify() {
  for (Value operand : {getA(), getB(), getC()}) {
    if (typeOf(operand).getRank() != 2)
      return emitOpError("needs operands of rank 2, but got ")
             << describe(typeOf(operand).getShape());
    if (typeOf(operand).getElementType().isInteger(1))
      return emitOpError("needs numbers, but got booleans");
  }

  MemRefType a = getA().getType(), b = getB().getType();
  int64_t m = a.getDimSize(getTransposeA()), n = b.getDimSize(!getTransposeB());
  int64_t aK = a.getDimSize(!getTransposeA());
  int64_t bK = b.getDimSize(getTransposeB());
  bool isInTmem = scopeOf(getC()) == Scope::Tmem;
  if (scopeOf(getA()) == Scope::Tmem && !isInTmem)
    return emitOpError("with A in tensor memory needs C there too");
  if (getPair() && !(isInTmem && getManual()))
    return emitOpError("for a pair must be manual, and into tensor memory");
  if (getManual() && scopeOf(getC()) == Scope::Shared)
    return emitOpError("cannot be manual with C in shared memory");
  if (getStartsSum() && !isInTmem)
    return emitOpError("can have starts_sum only with C in tensor memory");
  n *= getPair() ? 2 : 1;
  if (getMetadata() && ShapedType::isStatic(aK))
    aK *= 2;
  if (aK != bK)
    return emitOpError("needs equal K, but A has ")
           << aK << " and B has " << bK;

  bool isInteger = isa<IntegerType>(getC().getType().getElementType());
  if (isa<IntegerType>(a.getElementType()) != isInteger ||
      isa<IntegerType>(b.getElementType()) != isInteger)
    return emitOpError("cannot mix integers and floats");
  SmallVector<int64_t> stored{m, n};
  if (getTransposeC())
    std::swap(stored[0], stored[1]);
  return failure(failed(verifyShape(*this, getC(), stored)) ||
                 failed(verifyStatic(*this, getA())) ||
                 failed(verifyStatic(*this, getB())) ||
                 failed(verifyScales(*this, m, n, aK)) ||
                 failed(verifyMetadata(*this, m, aK)) ||
                 failed(verifyBlockWide(*this)));
}

LogicalResult ReduceOp::verify() {
  if (failed(verifyDim(*this, getSource(), getDim())))
    return failure();
  SmallVector<int64_t> shape(getSource().getType().getShape());
  shape.erase(shape.begin() + getDim());
  return failure(failed(verifyStatic(*this, getSource())) ||
                 failed(verifyShape(*this, getTarget(), shape)) ||
                 failed(verifyCombiner(*this, getCombiner(), getTarget())) ||
                 failed(verifyBlockWide(*this)));
}

LogicalResult ScanOp::verify() {
  ArrayRef<int64_t> shape = getSource().getType().getShape();
  return failure(failed(verifyDim(*this, getSource(), getDim())) ||
                 failed(verifyStatic(*this, getSource())) ||
                 failed(verifyShape(*this, getTarget(), shape)) ||
                 failed(verifyCombiner(*this, getCombiner(), getTarget())) ||
                 failed(verifyBlockWide(*this)));
}

//===----------------------------------------------------------------------===//
// Threads
//===----------------------------------------------------------------------===//

LogicalResult BarrierOp::verify() {
  if (getWarp() && (getId() || getCount()))
    return emitOpError("for a warp takes no id or count");
  if (getCount() && !getId())
    return emitOpError("needs an id to go with its count");
  return success();
}

LogicalResult MBarriersOp::verify() {
  if (getCounts().empty() || llvm::any_of(getCounts(), [](int64_t count) {
        return count < 1 || count >= 1 << 20;
      }))
    return emitOpError("needs one or more counts from 1 to 2^20 - 1");
  return success();
}

LogicalResult ShuffleOp::verify() {
  if (!llvm::isPowerOf2_64(getWidth()) || getWidth() > 64)
    return emitOpError("needs a width that is a power of two up to 64, not ")
           << static_cast<int64_t>(getWidth());
  return success();
}

LogicalResult PrintOp::verify() {
  Builder builder(getContext());
  SmallVector<Type> types;
  for (StringRef rest = getFormat(); rest.contains('%');) {
    rest = rest.split('%').second;
    if (rest.consume_front("%"))
      continue;
    rest = rest.ltrim("+-# 0123456789.");
    bool isLong = rest.consume_front("ll");
    char letter = rest.empty() ? '\0' : rest.front();
    if (StringRef("dux").contains(letter))
      types.push_back(builder.getIntegerType(isLong ? 64 : 32));
    else if (StringRef("efg").contains(letter) && !isLong)
      types.push_back(builder.getF64Type());
    else
      return emitOpError("has an unknown conversion in ") << getFormatAttr();
  }
  if (!llvm::equal(types, getOperandTypes()))
    return emitOpError("has a format for (")
           << types << "), but got (" << getOperandTypes() << ")";
  return success();
}

//===----------------------------------------------------------------------===//
// After expansion
//===----------------------------------------------------------------------===//

LogicalResult LaunchOp::verify() {
  return verifyGrid(*this, getGrid(), getPersistent());
}

static LogicalResult verifyAddress(Operation *op, Value flat,
                                   LLVM::LLVMPointerType pointer) {
  MemRefType type = typeOf(flat);
  if (!type.getLayout().isIdentity())
    return op->emitOpError("needs a memref with no layout");
  Attribute space = type.getMemorySpace();
  if ((space && !isa<IntegerAttr>(space)) ||
      type.getMemorySpaceAsInt() != pointer.getAddressSpace())
    return op->emitOpError("needs one address space, but got ")
           << type << " and " << pointer;
  return success();
}

LogicalResult MemrefAtOp::verify() {
  return verifyAddress(*this, getResult(), getAddress().getType());
}

LogicalResult AddressOfOp::verify() {
  return verifyAddress(*this, getBuffer(), getType());
}
