//===- TileOps.cpp - Syntax and effects of tile ops -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Dialect/Syntax.h"
#include "tilec/Dialect/Tile.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"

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

/// The op finds where its strides begin by halving its operands, so lists of
/// different lengths have to be caught here.
static ParseResult
parseSizesAndStrides(OpAsmParser &parser,
                     SmallVectorImpl<UnresolvedOperand> &sizes,
                     SmallVectorImpl<Type> &sizeTypes,
                     SmallVectorImpl<UnresolvedOperand> &strides,
                     SmallVectorImpl<Type> &strideTypes) {
  if (parser.parseKeyword("sizes") || parseIndices(parser, sizes, sizeTypes) ||
      parser.parseKeyword("strides") ||
      parseIndices(parser, strides, strideTypes))
    return failure();
  if (sizes.size() != strides.size())
    return parser.emitError(parser.getNameLoc(),
                            "needs a stride for each size");
  return success();
}

static void printSizesAndStrides(OpAsmPrinter &printer, Operation *op,
                                 ValueRange sizes, TypeRange,
                                 ValueRange strides, TypeRange) {
  printIndices(printer << "sizes ", op, sizes);
  printIndices(printer << " strides ", op, strides);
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
// Effects that depend on attributes
//===----------------------------------------------------------------------===//

void LoadOp::getEffects(Effects &effects) {
  effects.emplace_back(MemoryEffects::Read::get(), &getBufferMutable());
  if (getOrder())
    effects.emplace_back(MemoryEffects::Write::get(), ControlResource::get());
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
