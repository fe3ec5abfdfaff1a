# Defaults for the compiler, its launcher and the build type. The usual CMake variables override them.

# MLIR names some TypeIDs by the compiler's spelling of a type, so code that links Clang-built archives
# has to be built by Clang too. Any other CXX is passed over, since scikit-build-core sets it to the
# compiler that built Python.
if(NOT CMAKE_CXX_COMPILER AND NOT "$ENV{CXX}" MATCHES "clang")
  find_program(TILEC_CLANG NAMES clang-22 clang)
  find_program(TILEC_CLANGXX NAMES clang++-22 clang++)
  if(NOT TILEC_CLANG OR NOT TILEC_CLANGXX)
    message(FATAL_ERROR "tilec needs Clang, which is not on PATH. See docs/building.md.")
  endif()
  set(CMAKE_C_COMPILER "${TILEC_CLANG}")
  set(CMAKE_CXX_COMPILER "${TILEC_CLANGXX}")
endif()

find_program(TILEC_CCACHE ccache)
if(TILEC_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${TILEC_CCACHE}")
endif()

set(CMAKE_BUILD_TYPE Release CACHE STRING "Release or RelWithDebInfo")
