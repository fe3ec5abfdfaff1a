file(GLOB_RECURSE definitions CONFIGURE_DEPENDS *.td)

# tilec_tablegen(<output> <input> <mlir-tblgen flag>...)
#
# Generates <output> in this folder's build tree, and appends its path to `generated`.
function(tilec_tablegen output input)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${output})
  cmake_path(GET output PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${output}
    COMMAND mlir-tblgen ${ARGN} ${input} -I . -I ${MLIR_INCLUDE_DIRS} --write-if-changed -o ${output}
    DEPENDS ${definitions}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    VERBATIM)
  set(generated ${generated} ${output} PARENT_SCOPE)
endfunction()

# Generates <stem>.h.inc and <stem>.cpp.inc with the generators -gen-<kind>-decls and -gen-<kind>-defs.
macro(tilec_tablegen_cxx stem input kind)
  tilec_tablegen(${stem}.h.inc ${input} -gen-${kind}-decls ${ARGN})
  tilec_tablegen(${stem}.cpp.inc ${input} -gen-${kind}-defs ${ARGN})
endmacro()

set(generated)
tilec_tablegen_cxx(Tile/TileDialect Tile/TileOps.td dialect -dialect=tile)
tilec_tablegen_cxx(Tile/TileEnums Tile/TileAttrs.td enum)
tilec_tablegen_cxx(Tile/TileAttrs Tile/TileAttrs.td attrdef -attrdefs-dialect=tile)
tilec_tablegen_cxx(Tile/TileTypes Tile/TileAttrs.td typedef -typedefs-dialect=tile)
tilec_tablegen_cxx(Tile/TileOps Tile/TileOps.td op)
tilec_tablegen_cxx(NV/NVDialect NV/NVOps.td dialect -dialect=nv)
tilec_tablegen_cxx(NV/NVOps NV/NVOps.td op)
add_custom_target(TilecDialectHeaders DEPENDS ${generated})

set(generated)
tilec_tablegen(python/_tile_enum_gen.py Tile/TileAttrs.td -gen-python-enum-bindings)
tilec_tablegen(python/_tile_ops_gen.py Tile/TileOps.td -gen-python-op-bindings -bind-dialect=tile)
tilec_tablegen(python/_nv_ops_gen.py NV/NVOps.td -gen-python-op-bindings -bind-dialect=nv)
add_custom_target(TilecDialectPython ALL DEPENDS ${generated})
install(FILES ${generated} DESTINATION ${TILEC_PACKAGE_DIR}/dialects)

# `./tools/dev docs` copies these to docs/dialects.
set(generated)
tilec_tablegen(docs/tile.md Tile/TileOps.td -gen-dialect-doc -dialect=tile)
tilec_tablegen(docs/nv.md NV/NVOps.td -gen-dialect-doc -dialect=nv)
add_custom_target(TilecDialectDocs DEPENDS ${generated})
