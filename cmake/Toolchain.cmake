# Defaults for the compiler, its launcher and the build type. The usual CMake variables override them.

# MLIR names some TypeIDs by the compiler's spelling of a type, so code that links Clang-built archives
# has to be built by Clang too.
if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(TILEC_CLANG NAMES clang-22 clang)
  find_program(TILEC_CLANGXX NAMES clang++-22 clang++)
  if(TILEC_CLANG AND TILEC_CLANGXX)
    set(CMAKE_C_COMPILER "${TILEC_CLANG}")
    set(CMAKE_CXX_COMPILER "${TILEC_CLANGXX}")
  endif()
endif()

find_program(TILEC_CCACHE ccache)
if(TILEC_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${TILEC_CCACHE}")
endif()

set(CMAKE_BUILD_TYPE Release CACHE STRING "Release or RelWithDebInfo")
