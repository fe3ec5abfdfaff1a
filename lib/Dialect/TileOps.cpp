//===- TileOps.cpp - Syntax, verifiers and effects of tile ops -===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Dialect/Tile.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace tilec::tile;

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;
using UnresolvedOperand = OpAsmParser::UnresolvedOperand;

//===----------------------------------------------------------------------===//
// Syntax
//===----------------------------------------------------------------------===//

/// indices ::= `[` (value (`:` type)?),* `]`, where the default type is i32.
static ParseResult parseIndices(OpAsmParser &parser,
                                SmallVectorImpl<UnresolvedOperand> &indices,
                                SmallVectorImpl<Type> &types) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
    Type &type = types.emplace_back(parser.getBuilder().getI32Type());
    return failure(
        parser.parseOperand(indices.emplace_back()) ||
        (succeeded(parser.parseOptionalColon()) && parser.parseType(type)));
  });
}

static void printIndices(OpAsmPrinter &printer, Operation *, ValueRange indices,
                         TypeRange = {}) {
  printer << '[';
  llvm::interleaveComma(indices, printer, [&](Value index) {
    printer << index;
    if (!index.getType().isInteger(32))
      printer << " : " << index.getType();
  });
  printer << ']';
}

/// body ::= region attr-dict, for a loop with i32 `bounds` and `variables`.
template <typename Op>
static ParseResult parseBody(OpAsmParser &parser, OperationState &state,
                             MutableArrayRef<OpAsmParser::Argument> variables,
                             ArrayRef<UnresolvedOperand> bounds) {
  Type i32 = parser.getBuilder().getI32Type();
  for (OpAsmParser::Argument &variable : variables)
    variable.type = i32;
  Region &region = *state.addRegion();
  if (parser.resolveOperands(bounds, i32, state.operands) ||
      parser.parseRegion(region, variables) ||
      parser.parseOptionalAttrDict(state.attributes))
    return failure();
  Op::ensureTerminator(region, parser.getBuilder(), state.location);
  return Op::verifyInherentAttrs(state.name, state.attributes, [&] {
    return parser.emitError(parser.getNameLoc());
  });
}

static void printBody(OpAsmPrinter &printer, Operation *op) {
  printer << ' ';
  printer.printRegion(op->getRegion(0), /*printEntryBlockArgs=*/false,
                      /*printBlockTerminators=*/false);
  printer.printOptionalAttrDict(op->getAttrs());
}

/// nest ::= `[` variable,* `]` `in` `[` extent,* `]` body
template <typename Op>
static ParseResult parseNest(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::Argument> variables;
  SmallVector<UnresolvedOperand> extents;
  return failure(
      parser.parseArgumentList(variables, AsmParser::Delimiter::Square) ||
      parser.parseKeyword("in") ||
      parser.parseOperandList(extents, AsmParser::Delimiter::Square) ||
      parseBody<Op>(parser, state, variables, extents));
}

static void printNest(OpAsmPrinter &printer, Operation *op) {
  printer << " [" << op->getRegion(0).getArguments() << "] in ["
          << op->getOperands() << ']';
  printBody(printer, op);
}

ParseResult KernelOp::parse(OpAsmParser &parser, OperationState &state) {
  return parseNest<KernelOp>(parser, state);
}

void KernelOp::print(OpAsmPrinter &printer) { printNest(printer, *this); }

ParseResult ParallelOp::parse(OpAsmParser &parser, OperationState &state) {
  return parseNest<ParallelOp>(parser, state);
}

void ParallelOp::print(OpAsmPrinter &printer) { printNest(printer, *this); }

ParseResult PipelineOp::parse(OpAsmParser &parser, OperationState &state) {
  OpAsmParser::Argument variable;
  UnresolvedOperand start, stop;
  return failure(parser.parseArgument(variable) || parser.parseEqual() ||
                 parser.parseOperand(start) || parser.parseKeyword("to") ||
                 parser.parseOperand(stop) ||
                 parseBody<PipelineOp>(parser, state, variable, {start, stop}));
}

void PipelineOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getRegion().getArgument(0) << " = " << getStart() << " to "
          << getStop();
  printBody(printer, *this);
}

#define GET_OP_CLASSES
#include "Tile/TileOps.cpp.inc"

//===----------------------------------------------------------------------===//
// Checks that several ops share
//===----------------------------------------------------------------------===//

static MemRefType typeOf(Value buffer) {
  return cast<MemRefType>(buffer.getType());
}

static Scope scopeOf(Value buffer) {
  return cast<ScopeAttr>(typeOf(buffer).getMemorySpace()).getValue();
}

static std::string describe(ArrayRef<int64_t> shape) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  stream << '(';
  llvm::interleaveComma(shape, stream, [&](int64_t extent) {
    ShapedType::isDynamic(extent) ? stream << '?' : stream << extent;
  });
  return text + ')';
}

static LogicalResult verifyStatic(Operation *op, Value buffer) {
  if (typeOf(buffer).hasStaticShape() &&
      !llvm::is_contained(typeOf(buffer).getShape(), 0))
    return success();
  return op->emitOpError("needs a static shape that is not empty, but got ")
         << describe(typeOf(buffer).getShape());
}

static LogicalResult verifyRank(Operation *op, Value buffer, size_t count,
                                StringRef what = "indices") {
  if (static_cast<int64_t>(count) == typeOf(buffer).getRank())
    return success();
  return op->emitOpError("has ")
         << count << " " << what << " for a buffer of rank "
         << typeOf(buffer).getRank();
}

static LogicalResult verifyShape(Operation *op, Value target,
                                 ArrayRef<int64_t> expected) {
  if (typeOf(target).getShape() == expected)
    return success();
  return op->emitOpError("needs a target of shape ")
         << describe(expected) << ", but got "
         << describe(typeOf(target).getShape());
}

static LogicalResult verifyVariables(Operation *op, size_t count) {
  Region &region = op->getRegion(0);
  if (region.getNumArguments() == count &&
      llvm::all_of(region.getArgumentTypes(),
                   [](Type type) { return type.isInteger(32); }))
    return success();
  return op->emitOpError("needs ") << count << " variables of type i32";
}

/// A block-wide op runs in a kernel, and in no parallel loop. Outside any
/// kernel is allowed, so that small pieces of IR can stand alone.
static LogicalResult verifyBlockWide(Operation *op) {
  if (op->getParentOfType<ParallelOp>())
    return op->emitOpError("involves the whole block, so it cannot be inside a "
                           "parallel loop");
  return success();
}

static LogicalResult verifyCovers(Operation *op, DistributedAttr layout,
                                  ArrayRef<int64_t> shape) {
  if (!layout)
    return success();
  ArrayRef<int64_t> padded = layout.getPadded();
  if (padded.size() != shape.size() ||
      !llvm::equal(padded, shape, std::greater_equal<>()))
    return op->emitOpError("has a layout for ")
           << describe(padded) << ", which does not cover " << describe(shape);

  int64_t threads = 1;
  for (size_t i = 0; i < layout.getThreads().size(); i += 2)
    threads *= layout.getThreads()[i];
  auto kernel = op->getParentOfType<KernelOp>();
  if (kernel && static_cast<int64_t>(kernel.getThreads()) != threads)
    return op->emitOpError("has a layout for ")
           << threads << " threads in a kernel of " << kernel.getThreads();
  return success();
}

static LogicalResult verifyCombiner(Operation *op, Combiner combiner,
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
  if (isValid)
    return success();
  return op->emitOpError("cannot combine ")
         << typeOf(buffer).getElementType() << " with "
         << stringifyCombiner(combiner);
}

static LogicalResult verifyDim(Operation *op, Value buffer, uint64_t dim) {
  if (dim < static_cast<uint64_t>(typeOf(buffer).getRank()))
    return success();
  return op->emitOpError("has dim ")
         << static_cast<int64_t>(dim) << " for a buffer of rank "
         << typeOf(buffer).getRank();
}

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

LogicalResult TensorOp::verify() {
  if (failed(verifyRank(*this, getResult(), getSizes().size(), "sizes")))
    return failure();
  for (auto [size, extent] : llvm::zip(getSizes(), getType().getShape())) {
    APInt value;
    if (ShapedType::isStatic(extent) &&
        matchPattern(size, m_ConstantInt(&value)) &&
        value.getSExtValue() != extent)
      return emitOpError("has size ")
             << value.getSExtValue() << " where its type has " << extent;
  }
  if (getPadding() && getPadding()->getType() != getScalarType(getType()))
    return emitOpError("needs padding of type ") << getScalarType(getType());
  return success();
}

LogicalResult AllocOp::verify() {
  if (failed(verifyStatic(*this, getResult())))
    return failure();
  Scope scope = scopeOf(getResult());
  if (scope != Scope::Shared && (getStages() || getOffset()))
    return emitOpError("can have stages or an offset only in shared memory");
  Attribute layout = getLayoutAttr();
  if (!layout)
    return success();
  auto swizzled = dyn_cast<SwizzledAttr>(layout);
  if (scope != (swizzled ? Scope::Shared : Scope::Fragment))
    return emitOpError("cannot give a ")
           << stringifyScope(scope) << " buffer the layout " << layout;
  ArrayRef<int64_t> shape = getType().getShape();
  if (!swizzled)
    return verifyCovers(*this, cast<DistributedAttr>(layout), shape);
  if (shape.size() < 2 || shape.back() * getType().getElementTypeBitWidth() %
                              (8 * swizzled.getBytes()))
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
  return success();
}

LogicalResult ViewOp::verify() {
  if (failed(verifyStatic(*this, getSource())) ||
      failed(verifyStatic(*this, getResult())))
    return failure();
  if (scopeOf(getSource()) != scopeOf(getResult()))
    return emitOpError("cannot change the scope");
  auto bits = [](MemRefType type) {
    unsigned width = type.getElementTypeBitWidth();
    return type.getNumElements() * (width == 1 ? 8 : width);
  };
  if (bits(getSource().getType()) != bits(getType()))
    return emitOpError("views ")
           << bits(getSource().getType()) << " bits as " << bits(getType());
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
  return verifyRank(*this, getBuffer(), getIndices().size());
}

void LoadOp::getEffects(Effects &effects) {
  effects.emplace_back(MemoryEffects::Read::get(), &getBufferMutable());
  if (getOrder())
    effects.emplace_back(MemoryEffects::Write::get(), ControlResource::get());
}

LogicalResult StoreOp::verify() {
  return verifyRank(*this, getBuffer(), getIndices().size());
}

LogicalResult AtomicOp::verify() {
  return failure(failed(verifyRank(*this, getBuffer(), getIndices().size())) ||
                 failed(verifyCombiner(*this, getCombiner(), getBuffer())));
}

//===----------------------------------------------------------------------===//
// Kernels and loops
//===----------------------------------------------------------------------===//

LogicalResult KernelOp::verify() {
  if (getGrid().empty() || getGrid().size() > 3)
    return emitOpError("needs a grid of 1 to 3 dimensions, but got ")
           << getGrid().size();
  if ((*this)->getParentOfType<KernelOp>())
    return emitOpError("cannot be inside another kernel");
  return verifyVariables(*this, getGrid().size());
}

LogicalResult ParallelOp::verify() {
  SmallVector<int64_t> shape;
  for (Value extent : getExtents()) {
    APInt value;
    shape.push_back(matchPattern(extent, m_ConstantInt(&value))
                        ? value.getSExtValue()
                        : ShapedType::kDynamic);
  }
  return failure(failed(verifyVariables(*this, shape.size())) ||
                 failed(verifyBlockWide(*this)) ||
                 failed(verifyCovers(*this, getLayoutAttr(), shape)));
}

LogicalResult PipelineOp::verify() {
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
  return failure(failed(verifyStatic(*this, getSource())) ||
                 failed(verifyShape(*this, getTarget(), shape)) ||
                 (!isPerThread && failed(verifyBlockWide(*this))) ||
                 failed(verifyCovers(*this, getLayoutAttr(), shape)));
}

LogicalResult FillOp::verify() {
  ArrayRef<int64_t> shape = getTarget().getType().getShape();
  bool isPerThread = scopeOf(getTarget()) == Scope::Local;
  return failure(failed(verifyStatic(*this, getTarget())) ||
                 (!isPerThread && failed(verifyBlockWide(*this))) ||
                 failed(verifyCovers(*this, getLayoutAttr(), shape)));
}

LogicalResult GemmOp::verify() {
  for (Value operand : {getA(), getB(), getC()})
    if (typeOf(operand).getRank() != 2)
      return emitOpError("needs operands of rank 2, but got ")
             << describe(typeOf(operand).getShape());

  MemRefType a = getA().getType(), b = getB().getType();
  int64_t m = a.getDimSize(getTransposeA()), n = b.getDimSize(!getTransposeB());
  int64_t aK = a.getDimSize(!getTransposeA());
  int64_t bK = b.getDimSize(getTransposeB());
  if (aK != bK)
    return emitOpError("needs equal K, but A has ")
           << aK << " and B has " << bK;

  bool isInteger = isa<IntegerType>(getC().getType().getElementType());
  if (isa<IntegerType>(a.getElementType()) != isInteger ||
      isa<IntegerType>(b.getElementType()) != isInteger)
    return emitOpError("cannot mix integers and floats");
  return failure(failed(verifyShape(*this, getC(), {m, n})) ||
                 failed(verifyStatic(*this, getA())) ||
                 failed(verifyStatic(*this, getB())) ||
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

void ReduceOp::getEffects(Effects &effects) {
  effects.emplace_back(MemoryEffects::Read::get(), &getSourceMutable());
  if (getAccumulate())
    effects.emplace_back(MemoryEffects::Read::get(), &getTargetMutable());
  effects.emplace_back(MemoryEffects::Write::get(), &getTargetMutable());
  for (OpOperand &scratch : getScratchMutable()) {
    effects.emplace_back(MemoryEffects::Write::get(), &scratch);
    effects.emplace_back(MemoryEffects::Read::get(), &scratch);
  }
}

LogicalResult ScanOp::verify() {
  ArrayRef<int64_t> shape = getSource().getType().getShape();
  return failure(failed(verifyDim(*this, getSource(), getDim())) ||
                 failed(verifyStatic(*this, getSource())) ||
                 failed(verifyShape(*this, getTarget(), shape)) ||
                 failed(verifyCombiner(*this, getCombiner(), getTarget())) ||
                 failed(verifyBlockWide(*this)));
}

LogicalResult ShuffleOp::verify() {
  if (!llvm::isPowerOf2_64(getWidth()) || getWidth() > 64)
    return emitOpError("needs a width that is a power of two up to 64, not ")
           << static_cast<int64_t>(getWidth());
  return success();
}
