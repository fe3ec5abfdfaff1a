//===- TileDialect.cpp - Attributes and types of the tile dialect ---------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Dialect/Tile.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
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

static bool isIntegerIn(Attribute attribute, int64_t first, int64_t last) {
  auto integer = dyn_cast<IntegerAttr>(attribute);
  return integer && integer.getValue().sge(first) &&
         integer.getValue().sle(last);
}

/// Whether `attribute` is an array of numbers of `op`'s arguments.
static bool isArgumentList(Attribute attribute, Operation *op) {
  auto function = dyn_cast<FunctionOpInterface>(op);
  if (!function)
    return false;
  int64_t count = function.getNumArguments();
  auto isArgument = [&](int64_t number) {
    return 0 <= number && number < count;
  };
  return TypeSwitch<Attribute, bool>(attribute)
      .Case<DenseI32ArrayAttr, DenseI64ArrayAttr>([&](auto numbers) {
        return llvm::all_of(numbers.asArrayRef(), isArgument);
      })
      .Case([&](ArrayAttr numbers) {
        return llvm::all_of(numbers, [&](Attribute number) {
          return isIntegerIn(number, 0, count - 1);
        });
      })
      .Default(false);
}

template <typename... Attrs>
static bool isOneOf(Attribute value) {
  return isa<Attrs...>(value);
}

static bool isCount(Attribute value) {
  return isIntegerIn(value, 0, INT64_MAX);
}

static bool isStringArray(Attribute value) {
  auto array = dyn_cast<ArrayAttr>(value);
  return array && llvm::all_of(array, llvm::IsaPred<StringAttr>);
}

static bool isStringDictionary(Attribute value) {
  auto entries = dyn_cast<DictionaryAttr>(value);
  return entries && llvm::all_of(entries, [](NamedAttribute entry) {
           return isa<StringAttr>(entry.getValue());
         });
}

namespace {
/// An attribute that the dialect puts on ops; TileBase.td gives its meaning.
struct DiscardableAttribute {
  StringLiteral name;
  StringLiteral expected;
  bool (*accepts)(Attribute);
  /// The only op that may carry it, if there is just one.
  StringLiteral owner = "";
};
} // namespace

static constexpr DiscardableAttribute kDiscardableAttributes[] = {
    {"tile.async", "a unit", isOneOf<UnitAttr>, "tile.store"},
    {"tile.compile_flags", "an array of strings", isStringArray,
     "builtin.module"},
    {"tile.declarations", "a string", isOneOf<StringAttr>, "builtin.module"},
    {"tile.depth", "a non-negative integer", isCount},
    {"tile.eviction", "an eviction policy", isOneOf<EvictionAttr>},
    {"tile.headers", "a dictionary of strings", isStringDictionary,
     "builtin.module"},
    {"tile.last_pass", "a string", isOneOf<StringAttr>},
    {"tile.name", "a string", isOneOf<StringAttr>},
    {"tile.options", "a dictionary", isOneOf<DictionaryAttr>},
    {"tile.pass_configs", "a dictionary", isOneOf<DictionaryAttr>},
    {"tile.remarks", "an array of strings", isStringArray},
    {"tile.shape", "an array of i64", isOneOf<DenseI64ArrayAttr>,
     "memref.view"},
    {"tile.sources", "an array of strings", isStringArray, "builtin.module"},
    {"tile.stage_bytes", "a non-negative integer", isCount, "memref.view"},
    {"tile.stated_layout", "a layout or a string",
     isOneOf<DistributedAttr, SwizzledAttr, MappedAttr, StringAttr>},
    {"tile.swizzle", "an array of i64", isOneOf<DenseI64ArrayAttr>,
     "memref.view"},
    {"tile.target", "a string", isOneOf<StringAttr>},
    {"tile.unroll", "a unit", isOneOf<UnitAttr>},
    {"tile.vectorize", "a unit", isOneOf<UnitAttr>},
    {"tile.unset", "a unit", isOneOf<UnitAttr>},
};

LogicalResult TileDialect::verifyOperationAttribute(Operation *op,
                                                    NamedAttribute attribute) {
  StringRef name = attribute.getName();
  Attribute value = attribute.getValue();
  if (name == "tile.version" && !isIntegerIn(value, 1, kFormatVersion))
    return op->emitError("this IR has format version ")
           << value << ", but this build reads versions 1 to "
           << kFormatVersion;
  // Attributes are verified before their op, which may not even have a type.
  if (name == "tile.outputs" && failed(op->getName().verifyInvariants(op)))
    return failure();
  if (name == "tile.outputs" && !isArgumentList(value, op))
    return op->emitError("tile.outputs must list argument numbers, but is ")
           << value;
  if (name == "tile.version" || name == "tile.outputs")
    return success();

  const auto *declared = llvm::find_if(
      kDiscardableAttributes, [&](auto &each) { return each.name == name; });
  if (declared == std::end(kDiscardableAttributes))
    return op->emitError() << "the tile dialect has no attribute " << name;
  if (!declared->accepts(value))
    return op->emitError() << name << " must be " << declared->expected
                           << ", but is " << value;
  if (!declared->owner.empty() &&
      op->getName().getStringRef() != declared->owner)
    return op->emitError() << name << " belongs on " << declared->owner;
  return success();
}

LogicalResult TileDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                    unsigned argument,
                                                    NamedAttribute attribute) {
  StringRef name = attribute.getName();
  Attribute value = attribute.getValue();
  auto reject = [&](StringRef expected) -> LogicalResult {
    return op->emitError() << name << " of argument " << argument << " must be "
                           << expected << ", but is " << value;
  };
  auto text = dyn_cast<StringAttr>(value);
  if (name == "tile.name" && !text)
    return reject("a string");
  if (name == "tile.multiple" && !isIntegerIn(value, 1, INT64_MAX))
    return reject("a positive integer");
  if (name != "tile.kind" && name != "tile.overlap_set")
    return success();

  Type type = cast<FunctionOpInterface>(op).getArgumentTypes()[argument];
  if (name == "tile.overlap_set") {
    if (type.isIntOrIndexOrFloat() || !isIntegerIn(value, 0, INT64_MAX))
      return reject("a non-negative integer on a pointer");
    return success();
  }
  if (type.isIntOrFloat()) {
    if (!text || (text != "scalar" && text != "symbol"))
      return reject("scalar or symbol");
  } else if (!text || (text != "tensor" && text != "pointer")) {
    return reject("tensor or pointer");
  }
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

int64_t DistributedAttr::getNumThreads() const {
  uint64_t count = 1;
  for (size_t i = 0; i < getThreads().size(); i += 2)
    count = llvm::SaturatingMultiply<uint64_t>(count, getThreads()[i]);
  return std::min<uint64_t>(count, INT64_MAX);
}

int64_t DistributedAttr::getNumPositions() const {
  int64_t count = 1;
  for (ArrayRef<int64_t> digits : {getThreads(), getRegisters()})
    for (size_t i = 0; i < digits.size(); i += 2)
      count *= digits[i + 1] ? digits[i] : 1;
  return count;
}

LogicalResult SwizzledAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                   int64_t bytes, int64_t chunk) {
  if (chunk != 16 && (chunk != 32 || bytes != 128))
    return emitError() << "chunks are 16 bytes, or 32 in panels of 128";
  if (!llvm::is_contained({16, 32, 64, 128}, bytes))
    return emitError() << "panels are 16, 32, 64 or 128 bytes wide, not "
                       << bytes;
  return success();
}

LogicalResult MappedAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 AffineMapAttr attribute, int64_t size) {
  AffineMap map = attribute.getValue();
  if (size < 1 || size > INT32_MAX)
    return emitError() << "invalid size " << size;
  if (map.getNumResults() != 2 * map.getNumSymbols() + 1)
    return emitError() << "the map needs two results for each symbol, and then "
                          "the offset";
  for (auto [number, result] : llvm::enumerate(map.getResults()))
    for (unsigned symbol = number / 2; symbol < map.getNumSymbols(); ++symbol)
      if (result.isFunctionOfSymbol(symbol))
        return emitError() << "result " << number << " uses symbol " << symbol
                           << " before it is defined";
  return success();
}
