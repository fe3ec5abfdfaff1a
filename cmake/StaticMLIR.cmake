# Finds MLIR 22 and links it statically.

if(NOT MLIR_DIR AND DEFINED ENV{MLIR_DIR})
  set(MLIR_DIR "$ENV{MLIR_DIR}")
endif()
find_package(MLIR CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR
    "tilec needs the static libraries of MLIR and LLVM 22. On Debian, `./tools/dev setup` installs "
    "them; elsewhere, set MLIR_DIR to the folder that holds MLIRConfig.cmake.")
endif()

find_package(LLD CONFIG HINTS ${MLIR_DIR}/../lld)
if(NOT LLD_FOUND)
  message(FATAL_ERROR "tilec needs the static libraries of lld 22. See docs/building.md.")
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld TILEC_HAS_LLD)
if(NOT TILEC_HAS_LLD)
  unset(TILEC_HAS_LLD CACHE)
  message(FATAL_ERROR "tilec links with lld, which ${CMAKE_CXX_COMPILER} cannot find. See docs/building.md.")
endif()

include_directories(SYSTEM ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS} ${LLD_INCLUDE_DIRS})
separate_arguments(llvm_definitions NATIVE_COMMAND "${LLVM_DEFINITIONS}")
add_compile_options(${llvm_definitions})

# tilec_link_archives(<target> <library>...)
#
# Links the named MLIR and LLVM libraries, and those they depend on, by the paths of their archives.
# Linking the imported targets would bring in the shared libLLVM, which a wheel cannot rely on and which
# clashes with any other LLVM in the process. lld does not mind the order of archives.
function(tilec_link_archives target)
  set(pending ${ARGN})
  set(seen)
  while(pending)
    list(POP_FRONT pending library)
    string(REGEX REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1" library "${library}")
    # Only link-time optimisation uses Polly, and Debian packages it apart.
    if(library IN_LIST seen OR NOT TARGET "${library}" OR library STREQUAL "Polly")
      continue()
    endif()
    list(APPEND seen ${library})

    get_target_property(type ${library} TYPE)
    if(type STREQUAL "STATIC_LIBRARY")
      target_link_libraries(${target} PRIVATE $<TARGET_FILE:${library}>)
      get_property(dependencies TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
      list(APPEND pending ${dependencies})
    elseif(library MATCHES "^(ZLIB|zstd)::")
      target_link_libraries(${target} PRIVATE ${library})
    endif()
  endwhile()
endfunction()
