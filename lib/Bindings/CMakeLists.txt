# The compiler's one shared object. It has an entry point for each of MLIR's extension modules and one
# for ours; python/tilec/_mlir/_mlir_libs/_site_initialize_0.py loads all but the first.
nanobind_add_module(_mlir NB_STATIC NOSTRIP Native.cpp)
target_link_libraries(_mlir PRIVATE TilecCore TilecMLIRPython)
target_compile_options(_mlir PRIVATE -Wall)

tilec_link_archives(_mlir
  # The C API, on which MLIR's bindings are built
  MLIRCAPIDebug MLIRCAPIInterfaces MLIRCAPIIR MLIRCAPITarget MLIRCAPITransforms
  # Dialects
  MLIRCAPIArith MLIRCAPIControlFlow MLIRCAPIFunc MLIRCAPIGPU MLIRCAPILLVM MLIRCAPIMath MLIRCAPIMemRef
  MLIRCAPIAMDGPU MLIRCAPINVGPU MLIRCAPINVVM MLIRCAPIROCDL MLIRCAPISCF MLIRCAPIUB MLIRCAPIVector
  # Passes
  MLIRArithToLLVM MLIRArithTransforms MLIRControlFlowToLLVM MLIRConvertToLLVMPass MLIRFuncToLLVM
  MLIRAMDGPUToROCDL MLIRMathToLLVM MLIRMemRefToLLVM MLIRMemRefTransforms MLIRNVGPUToNVVM MLIRNVVMToLLVM
  MLIRReconcileUnrealizedCasts MLIRSCFToControlFlow MLIRUBToLLVM MLIRVectorToLLVMPass
  # Translation to LLVM IR
  MLIRBuiltinToLLVMIRTranslation MLIRGPUToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation
  MLIRNVVMToLLVMIRTranslation MLIRROCDLToLLVMIRTranslation
  # LLVM
  LLVMAMDGPUAsmParser LLVMAMDGPUCodeGen LLVMFrontendOpenMP LLVMIRReader LLVMLinker LLVMNVPTXCodeGen
  LLVMPasses
  # lld, which makes AMD's code objects
  lldELF LLVMDTLTO LLVMLTO LLVMOption)

# lld initialises every backend of this LLVM, which would double the size of the module.
set(skipped ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM skipped AMDGPU NVPTX)
foreach(backend ${skipped})
  foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
    target_link_options(_mlir PRIVATE LINKER:--defsym=LLVMInitialize${backend}${part}=tilecSkipBackend)
  endforeach()
endforeach()
# Never called, since lld gets no bitcode.
target_link_options(_mlir PRIVATE LINKER:--defsym=_Z18getPollyPluginInfov=tilecSkipBackend)

# Exporting only the entry points lets the module share a process with other copies of LLVM, such as
# Triton's.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
set_property(TARGET _mlir APPEND PROPERTY LINK_DEPENDS ${exports})
target_link_options(_mlir PRIVATE
  -fuse-ld=lld LINKER:--version-script=${exports},--gc-sections,--as-needed)

install(TARGETS _mlir LIBRARY DESTINATION ${TILEC_PACKAGE_DIR}/_mlir_libs)
