# libkeel, shared and static. Both are made from one object, which holds what the API needs of the
# engine with every other name made local, so that none can clash with a program's own.
pkg_check_modules(LIBRARY_DEPS REQUIRED IMPORTED_TARGET jansson libpcre2-8 libutf8proc libjpeg libpng
                  libwebpdemux libexif nettle)

list(TRANSFORM api_functions PREPEND --require-defined= OUTPUT_VARIABLE roots)

set(library_object ${PROJECT_BINARY_DIR}/libkeel.o)
add_custom_command(OUTPUT ${library_object} DEPENDS keel_engine keel_compute VERBATIM
                   COMMAND ${CMAKE_LINKER} -r ${roots} -o ${library_object}
                           $<TARGET_FILE:keel_engine> $<TARGET_FILE:keel_compute>
                   COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${library_object})
# Or Make would run that command for both libraries at once.
add_custom_target(library_object DEPENDS ${library_object})

add_library(keel_shared SHARED ${library_object})
add_library(keel_static STATIC ${library_object})
foreach(library keel_shared keel_static)
  add_dependencies(${library} library_object)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME keel LINKER_LANGUAGE C)
endforeach()
# No release breaks a program that was built for an earlier one, so the soname never changes.
set_target_properties(keel_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
target_link_libraries(keel_shared PRIVATE PkgConfig::LIBRARY_DEPS ${system_libraries}
                                          -Wl,--no-undefined)

file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*.c)
foreach(source ${examples})
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_include_directories(example_${name} PRIVATE include)
  target_link_libraries(example_${name} PRIVATE keel_shared m)
endforeach()
