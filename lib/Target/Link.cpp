//===- Link.cpp - From AMDGPU assembly to a code object -------------------===//
//
// SPDX-License-Identifier: Apache-2.0
//
//===----------------------------------------------------------------------===//

#include "tilec/Target/Link.h"

#include "Backends.h"
#include "FatalErrors.h"

#include "lld/Common/Driver.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/MC/MCAsmBackend.h"
#include "llvm/MC/MCCodeEmitter.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCObjectFileInfo.h"
#include "llvm/MC/MCObjectWriter.h"
#include "llvm/MC/MCParser/MCAsmParser.h"
#include "llvm/MC/MCParser/MCTargetAsmParser.h"
#include "llvm/MC/MCStreamer.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"

LLD_HAS_DRIVER(elf)

using namespace llvm;
using namespace tilec;

static Error assemble(StringRef assembly, const TargetMachine &machine,
                      raw_pwrite_stream &object) {
  const Target &target = machine.getTarget();
  if (!target.hasMCAsmParser())
    return createStringError("the backend has no assembler");

  std::string errors;
  raw_string_ostream errorStream(errors);
  SourceMgr sources;
  sources.AddNewSourceBuffer(MemoryBuffer::getMemBufferCopy(assembly), SMLoc());
  sources.setDiagHandler(
      [](const SMDiagnostic &diagnostic, void *stream) {
        diagnostic.print(nullptr, *static_cast<raw_ostream *>(stream));
      },
      &errorStream);

  const MCSubtargetInfo &subtarget = *machine.getMCSubtargetInfo();
  const MCInstrInfo &instructions = *machine.getMCInstrInfo();
  const MCTargetOptions &options = machine.Options.MCOptions;
  MCContext context(machine.getTargetTriple(), machine.getMCAsmInfo(),
                    machine.getMCRegisterInfo(), &subtarget, &sources,
                    &options);
  std::unique_ptr<MCObjectFileInfo> fileInfo(
      target.createMCObjectFileInfo(context, /*PIC=*/true));
  context.setObjectFileInfo(fileInfo.get());

  std::unique_ptr<MCAsmBackend> backend(target.createMCAsmBackend(
      subtarget, *machine.getMCRegisterInfo(), options));
  std::unique_ptr<MCObjectWriter> writer = backend->createObjectWriter(object);
  std::unique_ptr<MCCodeEmitter> emitter(
      target.createMCCodeEmitter(instructions, context));
  std::unique_ptr<MCStreamer> streamer(target.createMCObjectStreamer(
      machine.getTargetTriple(), context, std::move(backend), std::move(writer),
      std::move(emitter), subtarget));

  std::unique_ptr<MCAsmParser> parser(
      createMCAsmParser(sources, context, *streamer, *machine.getMCAsmInfo()));
  std::unique_ptr<MCTargetAsmParser> targetParser(
      target.createMCAsmParser(subtarget, *parser, instructions, options));
  parser->setTargetParser(*targetParser);
  if (parser->Run(/*NoInitialTextSection=*/false))
    return createStringError(StringRef(errors).rtrim());
  return Error::success();
}

/// lld reads and writes only files.
static Expected<std::string> link(StringRef object) {
  SmallString<128> folder;
  if (std::error_code error = sys::fs::createUniqueDirectory("tilec", folder))
    return createFileError(folder, error);
  scope_exit cleanUp([&] { (void)sys::fs::remove_directories(folder); });

  std::string input = (folder + "/kernel.o").str();
  std::string output = (folder + "/kernel.hsaco").str();
  if (Error error = writeToOutput(input, [&](raw_ostream &stream) {
        stream << object;
        return Error::success();
      }))
    return error;

  std::string errors;
  raw_string_ostream errorStream(errors);
  int status = 0;
  preservingFlags([&] {
    status = lld::lldMain({"ld.lld", "--threads=1", "--no-undefined", "-shared",
                           input.c_str(), "-o", output.c_str()},
                          nulls(), errorStream, {{lld::Gnu, &lld::elf::link}})
                 .retCode;
  });
  if (status != 0)
    return createStringError(StringRef(errors).rtrim());

  ErrorOr<std::unique_ptr<MemoryBuffer>> linked = MemoryBuffer::getFile(output);
  if (!linked)
    return createFileError(output, linked.getError());
  return (*linked)->getBuffer().str();
}

Expected<std::string> tilec::assembleAndLink(StringRef assembly,
                                             const TargetSpec &target) {
  std::unique_ptr<TargetMachine> machine;
  if (Error error = createTargetMachine(target).moveInto(machine))
    return error;

  SmallString<0> object;
  raw_svector_ostream stream(object);
  if (Error error = catchFatalErrors(
          [&] { return assemble(assembly, *machine, stream); }))
    return error;
  return link(object);
}
