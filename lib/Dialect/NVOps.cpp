//===- NVOps.cpp - Verifiers of the nv dialect ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Dialect/NV.h"
#include "tilec/Dialect/Syntax.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace tilec::nv;

#include "NV/NVDialect.cpp.inc"

#define GET_OP_CLASSES
#include "NV/NVOps.cpp.inc"

void NVDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "NV/NVOps.cpp.inc"
      >();
}

bool tilec::nv::isAccumulator(Type type) {
  auto memref = dyn_cast<MemRefType>(type);
  if (!memref || memref.getRank() != 1 || !memref.hasStaticShape() ||
      !memref.getLayout().isIdentity())
    return false;
  Type element = memref.getElementType();
  return element.isF32() || element.isSignlessInteger(32) ||
         (element.isF16() && memref.getNumElements() % 2 == 0);
}

static bool isOneOf(StringRef name, std::initializer_list<StringRef> names) {
  return llvm::is_contained(names, name);
}

LogicalResult TensorMapOp::verify() {
  if (getBox().empty() || getBox().size() > 5 ||
      getBox().size() != getDims().size())
    return emitOpError("needs 1 to 5 dims, and a box extent for each");
  MemRefType tensor = getTensor().getType();
  if (!tensor.getElementType().isIntOrFloat())
    return emitOpError("needs a tensor of integers or floats");
  if (getTf32() && !tensor.getElementType().isF32())
    return emitOpError("can round only f32 to TF32");
  for (int64_t dim : getDims()) {
    if (dim < 0 || dim >= tensor.getRank())
      return emitOpError("names dim ") << dim << ", which the tensor lacks";
    if (llvm::count(getDims(), dim) > 1)
      return emitOpError("names dim ") << dim << " twice";
  }
  for (int64_t extent : getBox())
    if (extent < 1 || extent > 256)
      return emitOpError("needs box extents from 1 to 256, not ") << extent;
  if (!llvm::is_contained({0u, 32u, 64u, 128u}, getSwizzle()))
    return emitOpError("needs a swizzle of 0, 32, 64 or 128 bytes");

  // A boolean takes a byte.
  unsigned width = tensor.getElementTypeBitWidth();
  uint64_t rowBits = getBox().back() * (width == 1 ? 8 : width);
  if (rowBits % 128)
    return emitOpError("needs box rows that are a multiple of 16 bytes");
  if (getSwizzle() && rowBits / 8 > getSwizzle())
    return emitOpError("has box rows of ")
           << rowBits / 8 << " bytes, wider than its swizzle";
  return success();
}

LogicalResult WgmmaOp::verify() {
  MemRefType accumulator = getAccumulator().getType();
  Type element = accumulator.getElementType();
  auto bothOf = [&](std::initializer_list<StringRef> names) {
    return isOneOf(getAType(), names) && isOneOf(getBType(), names);
  };
  bool isValid = false;
  if (bothOf({"s8", "u8"}))
    isValid = element.isInteger();
  else if (bothOf({"f16"}) || bothOf({"e4m3", "e5m2"}))
    isValid = element.isFloat();
  else if (bothOf({"bf16"}) || bothOf({"tf32"}))
    isValid = element.isF32();
  if (!isValid)
    return emitOpError("cannot multiply ")
           << getAType() << " by " << getBType() << " into " << element;

  uint64_t n = getN(), size = accumulator.getNumElements();
  if (n < 8 || n > 256 || n % (element.isInteger() && n > 32 ? 16 : 8))
    return emitOpError("has no instruction for n = ") << n;
  if (getFirst() > size || getFirst() + n / 2 > size)
    return emitOpError("runs past the end of its accumulator");
  if (element.isF16() && getFirst() % 2)
    return emitOpError("cannot start in the middle of a register");
  if ((getTransposeA() || getTransposeB()) && !bothOf({"f16", "bf16"}))
    return emitOpError("can transpose only 16-bit operands");
  if (getTransposeA() && isa<VectorType>(getA().getType()))
    return emitOpError("cannot transpose registers");
  bool hasChoice = getMetadata() && bothOf({"f16", "bf16", "tf32"});
  if (getSelector() > (hasChoice ? 1 : 0))
    return emitOpError("has no sparsity selector ") << getSelector();
  return success();
}

static LogicalResult verifyF8(Operation *op, StringRef format) {
  if (isOneOf(format, {"e4m3", "e5m2"}))
    return success();
  return op->emitOpError("needs the format e4m3 or e5m2, not ") << format;
}

LogicalResult PackF8Op::verify() { return verifyF8(*this, getFormat()); }

LogicalResult UnpackF8Op::verify() { return verifyF8(*this, getFormat()); }
