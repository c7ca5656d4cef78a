# The web pages' files and their libraries, as a C table for src/server/page.c.
find_path(KEEL_JAVASCRIPT katex/katex.min.js HINTS ENV KEEL_JAVASCRIPT PATHS /usr/share/javascript
          NO_CMAKE_FIND_ROOT_PATH DOC "Holds markdown-it, highlight.js and katex")

file(GLOB page_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/server/page/*)
list(FILTER page_files INCLUDE REGEX "/[a-z_]+\\.(html|css|js|svg)$")
foreach(name markdown-it/markdown-it.js highlight.js/highlight.min.js katex/katex.min.js
             katex/katex.min.css)
  if(NOT EXISTS ${KEEL_JAVASCRIPT}/${name})
    message(FATAL_ERROR "The chat page needs ${name}: `make deps` installs it.")
  endif()
  list(APPEND page_files ${KEEL_JAVASCRIPT}/${name})
endforeach()
file(GLOB fonts ${KEEL_JAVASCRIPT}/katex/fonts/*.woff2)
list(APPEND page_files ${fonts})

set(embedded "")
set(table "")
foreach(source ${page_files})
  string(REGEX MATCH "(/fonts)?/[^/]+$" path ${source})
  string(MAKE_C_IDENTIFIER "page${path}" name)
  string(APPEND embedded "EMBED(${name}, \"${source}\")\n")
  string(APPEND table "    {\"${path}\", ${name}, ${name}_end},\n")
endforeach()

file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/page_files.c CONTENT "#include \"base/embed.h\"
#include \"server/page_files.h\"
${embedded}const embedded_file page_files[] = {\n${table}    {0},\n};\n")
set_source_files_properties(${PROJECT_BINARY_DIR}/page_files.c PROPERTIES OBJECT_DEPENDS "${page_files}")
target_sources(keel_server PRIVATE ${PROJECT_BINARY_DIR}/page_files.c)
