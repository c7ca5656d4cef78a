# The chat page's files as a C table, for src/server/page.c. A change to one reruns CMake.
file(GLOB page_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/server/page/*)
list(FILTER page_files INCLUDE REGEX "/[a-z_]+\\.(html|css|js|svg)$")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})

set(page_table "")
foreach(source ${page_files})
  get_filename_component(name ${source} NAME)
  file(READ ${source} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${bytes}")
  string(LENGTH "${bytes}" digits)
  string(APPEND page_table "    {\"/${name}\", {\"${escaped}\", ${digits} / 2}},\n")
endforeach()

file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/page_files.c CONTENT "#include \"server/page_files.h\"
const embedded_file page_files[] = {\n${page_table}    {0},\n};\n")
target_sources(keel_server PRIVATE ${PROJECT_BINARY_DIR}/page_files.c)
