//===- Backends.cpp - LLVM's backends and their global state --------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "Backends.h"

#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

/// Guards the flags, which backends read as they create a machine.
static std::mutex flagsMutex;

/// lld initialises every backend that LLVM was built with. The build points the
/// initialisers of those that tilec leaves out at this function.
extern "C" void tilecSkipBackend() {}

static void setFlags() {
  // A 32-bit pointer to shared memory takes one register instead of two. The
  // backend offers this only as a flag; our copy of LLVM is private, so setting
  // it affects nobody else.
  const char *flags[] = {"tilec", "-nvptx-short-ptr"};
  llvm::cl::ParseCommandLineOptions(std::size(flags), flags);
}

static void initializeBackends() {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();

  LLVMInitializeAMDGPUTargetInfo();
  LLVMInitializeAMDGPUTarget();
  LLVMInitializeAMDGPUTargetMC();
  LLVMInitializeAMDGPUAsmPrinter();
  LLVMInitializeAMDGPUAsmParser();

  setFlags();
}

llvm::Expected<std::unique_ptr<llvm::TargetMachine>>
tilec::createTargetMachine(const TargetSpec &spec) {
  std::lock_guard<std::mutex> lock(flagsMutex);
  static std::once_flag initialized;
  std::call_once(initialized, initializeBackends);

  llvm::Triple triple(spec.triple);
  std::string unused;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, unused);
  if (!target)
    return llvm::createStringError("no backend for the triple '" + spec.triple +
                                   "'");

  // LLVM would only warn, and generate code for its oldest GPU.
  std::unique_ptr<llvm::MCSubtargetInfo> subtargets(
      target->createMCSubtargetInfo(triple, /*CPU=*/"", /*Features=*/""));
  if (!subtargets->isCPUStringValid(spec.cpu))
    return llvm::createStringError(
        "'" + spec.cpu + "' is not a processor of '" + spec.triple + "'");

  llvm::TargetOptions options;
  options.MCOptions.AsmVerbose = true;
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, spec.cpu, spec.features, options, llvm::Reloc::PIC_,
      /*CM=*/std::nullopt, llvm::CodeGenOptLevel::Aggressive));
}

void tilec::preservingFlags(llvm::function_ref<void()> body) {
  std::lock_guard<std::mutex> lock(flagsMutex);
  body();
  setFlags();
}
