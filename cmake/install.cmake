# What `make install` and `make package` put in place. No file names the prefix, so it can be moved.
set(staged ${PROJECT_BINARY_DIR}/installed)
foreach(name keel.pc keel-config.cmake)
  configure_file(cmake/installed/${name}.in ${staged}/${name} @ONLY)
endforeach()
include(CMakePackageConfigHelpers)
write_basic_package_version_file(${staged}/keel-config-version.cmake COMPATIBILITY AnyNewerVersion)

function(install_output_of flag folder name)
  add_custom_command(OUTPUT ${staged}/${name} DEPENDS keel COMMAND keel ${flag} > ${staged}/${name})
  install(FILES ${staged}/${name} DESTINATION share/${folder})
  set(documents ${documents} ${staged}/${name} PARENT_SCOPE)
endfunction()
install_output_of(--man man/man1 keel.1)
install_output_of(--completion-bash bash-completion/completions keel)
install_output_of(--completion-zsh zsh/site-functions _keel)
install_output_of(--completion-fish fish/vendor_completions.d keel.fish)
add_custom_target(installed_files ALL DEPENDS keel keel_shared keel_static ${documents})

install(TARGETS keel keel_shared keel_static RUNTIME DESTINATION bin LIBRARY DESTINATION lib
        ARCHIVE DESTINATION lib)
install(FILES include/keel.h DESTINATION include)
install(FILES ${staged}/keel.pc DESTINATION lib/pkgconfig)
install(FILES ${staged}/keel-config.cmake ${staged}/keel-config-version.cmake
        DESTINATION lib/cmake/keel)
install(FILES README.md LICENSE DESTINATION share/doc/keel)
install(FILES CHANGELOG.md DESTINATION share/doc/keel OPTIONAL)
# Debian's tools look for it under this name.
install(FILES LICENSE DESTINATION share/doc/keel RENAME copyright)
foreach(package libjs-markdown-it libjs-highlight.js libjs-katex)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION share/doc/keel/licences
          RENAME ${package}.txt OPTIONAL)
endforeach()
install(DIRECTORY docs examples DESTINATION share/doc/keel PATTERN __pycache__ EXCLUDE)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The keel project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "inference engine for GGUF language and music models")
set(CPACK_PACKAGE_DESCRIPTION "keel runs on the CPU, CUDA, HIP and Vulkan, and opens GPU drivers at run time.
This package has the program, and the C library with its header.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libvulkan1, mesa-vulkan-drivers | vulkan-icd")
# Only a program that links the static library needs these.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libjansson-dev, libpcre2-dev, libutf8proc-dev, libjpeg-dev, \
libpng-dev, libwebp-dev, libexif-dev, nettle-dev")
include(CPack)
