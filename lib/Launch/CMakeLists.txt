# The launch fast path. It links neither LLVM nor a GPU's driver, so compiled kernels run without the first and
# tilec imports without the second.
nanobind_add_module(_launch NB_STATIC NOMINSIZE NB_DOMAIN tilec_launch
  Arguments.cpp Driver.cpp Module.cpp Plan.cpp Tape.cpp Torch.cpp)
target_include_directories(_launch PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(_launch PRIVATE -Wall)
target_link_options(_launch PRIVATE
  -fuse-ld=lld LINKER:--version-script=${PROJECT_SOURCE_DIR}/lib/Bindings/Exports.map,--as-needed)

install(TARGETS _launch LIBRARY DESTINATION tilec/runtime)
