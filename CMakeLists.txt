cmake_minimum_required(VERSION 3.25)

# Before project(), because it chooses the compiler.
include(cmake/Toolchain.cmake)

project(tilec LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-ffunction-sections -fdata-sections)

# Where the embedded bindings go, below the install prefix.
set(TILEC_PACKAGE_DIR tilec/_mlir)

include(cmake/StaticMLIR.cmake)
include(cmake/MLIRPython.cmake)
include(cmake/Licenses.cmake)

add_subdirectory(dialects)
add_subdirectory(lib)
