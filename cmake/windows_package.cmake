# keel.dll, and the zip file of `make windows`.
list(TRANSFORM api_functions PREPEND "  " OUTPUT_VARIABLE exports)
list(JOIN exports "\n" exports)
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/keel.def CONTENT "EXPORTS\n${exports}\n")
add_library(keel_shared SHARED ${PROJECT_BINARY_DIR}/keel.def src/base/version.c)
target_compile_definitions(keel_shared PRIVATE KEEL_VERSION="${PROJECT_VERSION}")
target_link_libraries(keel_shared PRIVATE keel_engine)
set_target_properties(keel_shared PROPERTIES PREFIX "" OUTPUT_NAME keel)
add_custom_target(installed_files ALL DEPENDS keel keel_shared)

set(libraries $ENV{KEEL_WINDOWS_LIBRARIES})
file(GLOB lgpl_libraries ${libraries}/bin/lib*.dll)
install(TARGETS keel keel_shared RUNTIME DESTINATION . ARCHIVE DESTINATION lib)
install(FILES ${lgpl_libraries} README.md LICENSE CHANGELOG.md DESTINATION .)
install(FILES include/keel.h DESTINATION include)
install(DIRECTORY docs examples ${libraries}/licences DESTINATION . PATTERN __pycache__ EXCLUDE
        PATTERN cmocka.txt EXCLUDE)
foreach(package libjs-markdown-it libjs-highlight.js libjs-katex libz-mingw-w64 mingw-w64-common
                gcc-mingw-w64-base)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION licences RENAME ${package}.txt)
endforeach()

set(CPACK_GENERATOR ZIP)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME keel-${PROJECT_VERSION}-windows-x64)
include(CPack)
