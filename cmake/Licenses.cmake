# Installs the licences of the code that is compiled into the extension module. NOTICE lists it.

set(licenses ${TILEC_PACKAGE_DIR}/licenses)

# Installs, as <name>.txt, the first comment in <header> that holds a copyright line.
function(tilec_install_license_comment name header)
  file(READ "${header}" text)
  string(FIND "${text}" "Copyright " copyright)
  string(SUBSTRING "${text}" 0 ${copyright} before)
  string(FIND "${before}" "/*" start REVERSE)
  string(SUBSTRING "${text}" ${start} -1 text)
  string(FIND "${text}" "*/" length)
  string(SUBSTRING "${text}" 0 ${length} text)
  file(WRITE ${PROJECT_BINARY_DIR}/licenses/${name}.txt "${text}*/\n")
  install(FILES ${PROJECT_BINARY_DIR}/licenses/${name}.txt DESTINATION ${licenses})
endfunction()

file(GLOB nanobind_license "${NB_DIR}/LICENSE" "${NB_DIR}-*.dist-info/licenses/LICENSE")
install(FILES ${nanobind_license} DESTINATION ${licenses} RENAME nanobind.txt)
tilec_install_license_comment(robin_map "${NB_DIR}/ext/robin_map/include/tsl/robin_map.h")

find_path(TILEC_LLVM_SUPPORT_HEADERS xxhash.h
  PATHS ${LLVM_INCLUDE_DIRS} PATH_SUFFIXES llvm/Support NO_DEFAULT_PATH REQUIRED)
tilec_install_license_comment(unicode "${TILEC_LLVM_SUPPORT_HEADERS}/ConvertUTF.h")
tilec_install_license_comment(xxhash "${TILEC_LLVM_SUPPORT_HEADERS}/xxhash.h")

# LLVM does not install its own licence. Debian's summary also covers the regular expressions and MD5.
set(TILEC_LLVM_LICENSE /usr/share/doc/llvm-22-dev/copyright CACHE FILEPATH "The licence text of LLVM")
install(FILES ${TILEC_LLVM_LICENSE} DESTINATION ${licenses} RENAME llvm.txt OPTIONAL)
