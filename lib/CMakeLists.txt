# Everything that does not depend on Python.
file(GLOB sources CONFIGURE_DEPENDS *.cpp Conversion/*.cpp Dialect/*.cpp Target/*.cpp)
add_library(TilecCore OBJECT ${sources})
add_dependencies(TilecCore TilecDialectHeaders)
target_include_directories(TilecCore PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_include_directories(TilecCore SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/dialects)
target_compile_options(TilecCore PRIVATE -Wall -fno-exceptions)

add_subdirectory(Bindings)
add_subdirectory(Launch)
