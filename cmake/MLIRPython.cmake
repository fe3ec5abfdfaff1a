# Builds MLIR's own Python bindings under the prefix `tilec._mlir`.
#
# Defines the object library TilecMLIRPython, for the extension module to link, and installs the bindings'
# Python files. Distributions ship the bindings' headers but not their sources, so those come from
# TILEC_MLIR_PYTHON_SOURCES.

# Upstream dialects that get a Python module, and those among them that have a C++ half.
set(python_dialects arith builtin cf func gpu llvm math memref nvgpu nvvm scf ub vector)
set(extension_dialects GPU LLVM NVGPU)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# Sets <out> to the folder of the Python distribution <name> that holds <path>.
function(tilec_locate_python_file out name path)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
      "from importlib.metadata import distribution; print(distribution('${name}').locate_file('${path}'))"
    OUTPUT_VARIABLE location OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT EXISTS "${location}")
    message(FATAL_ERROR "The build needs the package `${name}` in ${Python_EXECUTABLE}.")
  endif()
  set(${out} "${location}" PARENT_SCOPE)
endfunction()

if(NOT nanobind_DIR)
  tilec_locate_python_file(nanobind_DIR nanobind nanobind/cmake)
endif()
find_package(nanobind 2.9 CONFIG REQUIRED)

set(TILEC_MLIR_PYTHON_SOURCES "" CACHE PATH
  "The src/python folder of an MLIR 22 installation; by default, that of the xtc-mlir-dev package")
set(upstream "${TILEC_MLIR_PYTHON_SOURCES}")
if(NOT upstream)
  tilec_locate_python_file(upstream xtc-mlir-dev mlir/src/python)
endif()

list(TRANSFORM extension_dialects REPLACE ".+" "Dialects.\\0.Nanobind" OUTPUT_VARIABLE extensions)
set(sources)
foreach(extension Core MLIRPythonSupport ${extensions})
  file(GLOB extension_sources "${upstream}/MLIRPythonExtension.${extension}/*.cpp")
  list(APPEND sources ${extension_sources})
endforeach()

nanobind_build_library(nanobind-static AS_SYSINCLUDE)
add_library(TilecMLIRPython OBJECT ${sources})
target_link_libraries(TilecMLIRPython PUBLIC nanobind-static)
target_compile_options(TilecMLIRPython PRIVATE -Os -w)
# Private names keep these bindings apart from any other copy of MLIR's in the process.
target_compile_definitions(TilecMLIRPython PUBLIC
  MLIR_PYTHON_PACKAGE_PREFIX=tilec._mlir.
  MLIR_BINDINGS_PYTHON_DOMAIN=tilec_mlir
  NB_DOMAIN=tilec_mlir)

set(folders MLIRPythonSources.Core.Python MLIRPythonSources.Core.Python.Extras
  MLIRPythonExtension.Core.type_stub_gen)
foreach(dialect ${python_dialects})
  list(APPEND folders MLIRPythonSources.Dialects.${dialect} MLIRPythonSources.Dialects.${dialect}.ops_gen)
endforeach()
foreach(folder ${folders})
  install(DIRECTORY "${upstream}/${folder}/" DESTINATION ${TILEC_PACKAGE_DIR}
    PATTERN __pycache__ EXCLUDE
    PATTERN passes EXCLUDE)
endforeach()
