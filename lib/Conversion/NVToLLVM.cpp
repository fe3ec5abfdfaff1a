//===- NVToLLVM.cpp - Lowering of the nv dialect to inline PTX ------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Conversion.h"
#include "tilec/Dialect/NV.h"

#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace tilec;

namespace {

/// One inline assembly statement. Its outputs are `$0`, `$1`... and are added
/// before its inputs.
class Assembly {
public:
  Assembly(OpBuilder &builder, Location loc) : builder(builder), loc(loc) {}

  std::string output(Type type) {
    outputs.push_back(type);
    return "$" + std::to_string(outputs.size() - 1);
  }

  std::string outputsLike(ValueRange values) {
    auto add = [&](Type type) { return output(type); };
    return llvm::join(llvm::map_to_vector(values.getTypes(), add), ", ");
  }

  /// Adds outputs that start as `values`, in the same registers.
  std::string tie(ValueRange values) {
    SmallVector<std::string> names;
    for (Value value : values) {
      inputRules.push_back(std::to_string(outputs.size()));
      inputs.push_back(value);
      names.push_back(output(value.getType()));
    }
    return llvm::join(names, ", ");
  }

  std::string input(ValueRange values) {
    SmallVector<std::string> names;
    for (Value value : values) {
      names.push_back("$" + std::to_string(outputs.size() + inputs.size()));
      inputRules.push_back(rule(value.getType()));
      inputs.push_back(value);
    }
    return llvm::join(names, ", ");
  }

  /// Emits the statement and returns its outputs.
  SmallVector<Value> emit(const std::string &text, bool hasSideEffects = true,
                          bool touchesMemory = false) {
    SmallVector<std::string> rules;
    for (Type type : outputs)
      rules.push_back("=" + rule(type));
    llvm::append_range(rules, inputRules);
    if (touchesMemory)
      rules.push_back("~{memory}");

    SmallVector<Type> types(outputs);
    if (outputs.size() > 1)
      types = {LLVM::LLVMStructType::getLiteral(builder.getContext(), outputs)};
    auto op = LLVM::InlineAsmOp::create(
        builder, loc, types, inputs, text, llvm::join(rules, ","),
        hasSideEffects, /*is_align_stack=*/false, LLVM::TailCallKind::None,
        LLVM::AsmDialectAttr(), ArrayAttr());
    if (outputs.size() <= 1)
      return op->getResults();
    return llvm::map_to_vector(
        llvm::seq<int64_t>(outputs.size()), [&](int64_t i) -> Value {
          return LLVM::ExtractValueOp::create(builder, loc, op.getRes(), i);
        });
  }

private:
  static std::string rule(Type type) {
    if (type.isF32())
      return "f";
    return type.isInteger(1)    ? "b"
           : type.isInteger(16) ? "h"
           : type.isInteger(64) ? "l"
                                : "r";
  }

  OpBuilder &builder;
  Location loc;
  SmallVector<Type> outputs;
  SmallVector<Value> inputs;
  SmallVector<std::string> inputRules;
};

/// Parts of accumulator memrefs, as the 32-bit registers that SROA makes of
/// them. f32 stays scalar: LLVM would hold a pair in one 64-bit register, and
/// unpacking that makes ptxas wait for the wgmma.
class Registers {
public:
  Registers(OpBuilder &builder, Location loc) : builder(builder), loc(loc) {}

  void load(MemRefType type, Value memref, int64_t first, int64_t count) {
    Type element = type.getElementType();
    Type word = element.isF32() ? element : builder.getI32Type();
    Value base = MemRefDescriptor(memref).alignedPtr(builder, loc);
    int64_t step = element.isF16() ? 2 : 1;
    for (int32_t i = first; i < first + count; i += step) {
      addresses.push_back(LLVM::GEPOp::create(
          builder, loc, base.getType(), element, base,
          ArrayRef<LLVM::GEPArg>{i}, LLVM::GEPNoWrapFlags::inbounds));
      values.push_back(
          LLVM::LoadOp::create(builder, loc, word, addresses.back()));
    }
  }

  void loadWhole(TypeRange types, ValueRange memrefs) {
    for (auto [type, memref] : llvm::zip(types, memrefs))
      load(cast<MemRefType>(type), memref, 0,
           cast<MemRefType>(type).getNumElements());
  }

  void store(ValueRange updated) {
    for (auto [value, address] : llvm::zip_equal(updated, addresses))
      LLVM::StoreOp::create(builder, loc, value, address);
  }

  SmallVector<Value> values;

private:
  OpBuilder &builder;
  Location loc;
  SmallVector<Value> addresses;
};

Value position(OpBuilder &builder, Location loc, int64_t i) {
  return LLVM::ConstantOp::create(builder, loc, builder.getI32Type(), i);
}

SmallVector<Value> unpack(OpBuilder &builder, Location loc, Value vector) {
  SmallVector<Value> words;
  for (int64_t i : llvm::seq(cast<VectorType>(vector.getType()).getDimSize(0)))
    words.push_back(LLVM::ExtractElementOp::create(builder, loc, vector,
                                                   position(builder, loc, i)));
  return words;
}

struct WgmmaLowering : ConvertOpToLLVMPattern<nv::WgmmaOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(nv::WgmmaOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Location loc = op.getLoc();
    MemRefType type = op.getAccumulator().getType();
    Type element = type.getElementType();
    bool isHalf = op.getAType().ends_with("f16");
    bool inRegisters = isa<VectorType>(op.getA().getType());

    Registers accumulator(rewriter, loc);
    accumulator.load(type, adaptor.getAccumulator(), op.getFirst(),
                     op.getN() / 2);
    Assembly assembly(rewriter, loc);
    // A tie to values that are about to be replaced would keep them alive, and
    // ptxas may then run short of registers and serialise.
    std::string d = matchPattern(op.getKeep(), m_Zero())
                        ? assembly.outputsLike(accumulator.values)
                        : assembly.tie(accumulator.values);
    std::string a =
        inRegisters
            ? "{" + assembly.input(unpack(rewriter, loc, adaptor.getA())) + "}"
            : assembly.input(adaptor.getA());
    std::string b = assembly.input(adaptor.getB());
    bool isSparse = bool(op.getMetadata());
    if (isSparse)
      b += llvm::formatv(", {}, {}", assembly.input(adaptor.getMetadata()),
                         op.getSelector());
    std::string keep = assembly.input(adaptor.getKeep());

    std::string flags = element.isInteger() ? "" : ", 1, 1";
    if (isHalf && !inRegisters)
      flags += op.getTransposeA() ? ", 1" : ", 0";
    if (isHalf)
      flags += op.getTransposeB() ? ", 1" : ", 0";
    int k = isHalf ? 16 : op.getAType() == "tf32" ? 8 : 32;
    StringRef sum = element.isF32() ? "f32" : element.isF16() ? "f16" : "s32";
    accumulator.store(assembly.emit(llvm::formatv(
        "wgmma.mma_async{}.sync.aligned.m64n{}k{}.{}.{}.{} {}, {}, "
        "{}, {}{};",
        isSparse ? ".sp" : "", op.getN(), isSparse ? 2 * k : k, sum,
        op.getAType(), op.getBType(), "{" + d + "}", a, b, keep, flags)));
    rewriter.eraseOp(op);
    return success();
  }
};

struct WgmmaFenceLowering : ConvertOpToLLVMPattern<nv::WgmmaFenceOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(nv::WgmmaFenceOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Registers registers(rewriter, op.getLoc());
    registers.loadWhole(op.getOperandTypes(), adaptor.getAccumulators());
    // LLVM may copy a tied register just after the statement, so the tie and
    // the fence cannot be one statement.
    if (!registers.values.empty()) {
      Assembly pin(rewriter, op.getLoc());
      pin.tie(registers.values);
      registers.store(pin.emit(""));
    }
    Assembly(rewriter, op.getLoc())
        .emit("wgmma.fence.sync.aligned;", true, /*touchesMemory=*/true);
    rewriter.eraseOp(op);
    return success();
  }
};

struct WgmmaWaitLowering : ConvertOpToLLVMPattern<nv::WgmmaWaitOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(nv::WgmmaWaitOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Assembly(rewriter, op.getLoc())
        .emit(
            llvm::formatv("wgmma.wait_group.sync.aligned {};", op.getPending()),
            true, /*touchesMemory=*/true);
    Registers registers(rewriter, op.getLoc());
    registers.loadWhole(op.getOperandTypes(), adaptor.getAccumulators());
    if (!registers.values.empty()) {
      Assembly pin(rewriter, op.getLoc());
      pin.tie(registers.values);
      registers.store(pin.emit(""));
    }
    rewriter.eraseOp(op);
    return success();
  }
};

struct PinLowering : ConvertOpToLLVMPattern<nv::PinOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(nv::PinOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Location loc = op.getLoc();
    Assembly assembly(rewriter, loc);
    assembly.tie(unpack(rewriter, loc, adaptor.getValue()));
    Value result = LLVM::PoisonOp::create(rewriter, loc, op.getType());
    for (auto [i, word] : llvm::enumerate(assembly.emit("")))
      result = LLVM::InsertElementOp::create(rewriter, loc, result, word,
                                             position(rewriter, loc, i));
    rewriter.replaceOp(op, result);
    return success();
  }
};

struct PackF8Lowering : ConvertOpToLLVMPattern<nv::PackF8Op> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(nv::PackF8Op op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Assembly assembly(rewriter, op.getLoc());
    std::string pair = assembly.output(op.getType());
    std::string floats = assembly.input({adaptor.getHigh(), adaptor.getLow()});
    rewriter.replaceOp(
        op, assembly.emit(llvm::formatv("cvt.rn.satfinite.{}x2.f32 {}, {};",
                                        op.getFormat(), pair, floats),
                          /*hasSideEffects=*/false));
    return success();
  }
};

struct UnpackF8Lowering : ConvertOpToLLVMPattern<nv::UnpackF8Op> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(nv::UnpackF8Op op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Assembly assembly(rewriter, op.getLoc());
    std::string halves = assembly.output(op.getType());
    std::string pair = assembly.input(adaptor.getPair());
    rewriter.replaceOp(
        op, assembly.emit(llvm::formatv("cvt.rn.f16x2.{}x2 {}, {};",
                                        op.getFormat(), halves, pair),
                          /*hasSideEffects=*/false));
    return success();
  }
};

} // namespace

void tilec::populateNVToLLVMPatterns(const LLVMTypeConverter &converter,
                                     RewritePatternSet &patterns) {
  patterns.add<WgmmaLowering, WgmmaFenceLowering, WgmmaWaitLowering,
               PinLowering, PackF8Lowering, UnpackF8Lowering>(converter);
}
