//===- TileDialect.cpp - Attributes and types of the tile dialect -===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Dialect/Tile.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;
using namespace tilec::tile;

/// The newest version of saved IR that this build reads.
static constexpr int64_t kFormatVersion = 1;

static ParseResult parseIntegers(AsmParser &parser,
                                 SmallVector<int64_t> &values) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
    return parser.parseInteger(values.emplace_back());
  });
}

static void printIntegers(AsmPrinter &printer, ArrayRef<int64_t> values) {
  printer << '[';
  llvm::interleaveComma(values, printer);
  printer << ']';
}

/// Digits are stored flat: radix, stride, radix, stride...
static ParseResult parseDigits(AsmParser &parser,
                               SmallVector<int64_t> &digits) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
    return failure(parser.parseInteger(digits.emplace_back()) ||
                   parser.parseColon() ||
                   parser.parseInteger(digits.emplace_back()));
  });
}

static void printDigits(AsmPrinter &printer, ArrayRef<int64_t> digits) {
  printer << '[';
  for (size_t i = 0; i < digits.size(); i += 2)
    printer << (i ? ", " : "") << digits[i] << ':' << digits[i + 1];
  printer << ']';
}

#include "Tile/TileDialect.cpp.inc"
#include "Tile/TileEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "Tile/TileAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "Tile/TileTypes.cpp.inc"

void TileDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "Tile/TileAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "Tile/TileTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "Tile/TileOps.cpp.inc"
      >();
}

LogicalResult TileDialect::verifyOperationAttribute(Operation *op,
                                                    NamedAttribute attribute) {
  if (attribute.getName() != "tile.version")
    return success();
  auto version = dyn_cast<IntegerAttr>(attribute.getValue());
  if (!version || !version.getType().isSignlessInteger(64) ||
      version.getInt() < 1 || version.getInt() > kFormatVersion)
    return op->emitError("this IR has format version ")
           << attribute.getValue() << ", but this build reads versions 1 to "
           << kFormatVersion;
  return success();
}

bool tilec::tile::isBufferIn(Type type, ArrayRef<Scope> scopes) {
  auto memref = dyn_cast<MemRefType>(type);
  if (!memref || !memref.getElementType().isIntOrFloat() ||
      !memref.getLayout().isIdentity())
    return false;
  auto scope = dyn_cast_if_present<ScopeAttr>(memref.getMemorySpace());
  return scope && llvm::is_contained(scopes, scope.getValue());
}

Type tilec::tile::getScalarType(Type buffer) {
  auto memref = dyn_cast<MemRefType>(buffer);
  if (!memref)
    return buffer;
  if (auto integer = dyn_cast<IntegerType>(memref.getElementType()))
    return IntegerType::get(buffer.getContext(), integer.getWidth());
  return memref.getElementType();
}

LogicalResult
DistributedAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                        ArrayRef<int64_t> padded, ArrayRef<int64_t> threads,
                        ArrayRef<int64_t> registers) {
  std::optional<int64_t> size = 1;
  for (int64_t extent : padded)
    if (extent < 1 || !(size = llvm::checkedMul(*size, extent)))
      return emitError() << "invalid padded extent " << extent;

  SmallVector<std::pair<int64_t, int64_t>> byStride;
  for (bool isThread : {true, false}) {
    ArrayRef<int64_t> digits = isThread ? threads : registers;
    for (size_t i = 0; i + 1 < digits.size(); i += 2) {
      int64_t radix = digits[i], stride = digits[i + 1];
      if (radix < 1 || stride < (isThread ? 0 : 1))
        return emitError() << "invalid digit " << radix << ":" << stride;
      if (stride && radix > 1)
        byStride.emplace_back(stride, radix);
    }
  }

  // The digits must number the positions one to one, with no gap.
  llvm::sort(byStride);
  std::optional<int64_t> covered = 1;
  for (auto [stride, radix] : byStride) {
    if (stride != *covered)
      return emitError() << "digit " << radix << ":" << stride
                         << " must have stride " << *covered
                         << " for each position to be held once";
    if (!(covered = llvm::checkedMul(stride, radix)))
      return emitError() << "the digits cover too many positions";
  }
  // The outermost dimension may end part of the way through a row.
  int64_t row = padded.empty() ? 1 : *size / padded.front();
  if (*covered > *size || *covered <= *size - row)
    return emitError() << "the digits cover " << *covered
                       << " positions, but the padded shape has " << *size;
  return success();
}

LogicalResult SwizzledAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                   int64_t bytes) {
  if (!llvm::is_contained({16, 32, 64, 128}, bytes))
    return emitError() << "panels are 16, 32, 64 or 128 bytes wide, not "
                       << bytes;
  return success();
}
