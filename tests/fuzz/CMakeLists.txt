# A project of its own: libFuzzer needs clang, and the parsers need no kernel or back end.
cmake_minimum_required(VERSION 3.16)
project(keel_fuzz LANGUAGES C)
get_filename_component(root ../.. ABSOLUTE)

set(CMAKE_C_STANDARD 11)
set(checks -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
add_compile_options(-O1 -gline-tables-only -fno-omit-frame-pointer ${checks}
                    -fsanitize=fuzzer-no-link)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)

find_package(PkgConfig REQUIRED)
pkg_check_modules(DEPS REQUIRED IMPORTED_TARGET jansson libpcre2-8 libutf8proc libelf libzstd
                  liblz4 zlib libcurl libjpeg libpng libwebpdemux libexif nettle sndfile libmpg123 soxr)

set(folders base os quant gguf graph text media nn model hub/convert doctor/formats doctor/checks doctor/host
    doctor/program)
list(TRANSFORM folders REPLACE ".+" "${root}/src/\\0/*.c")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folders})
list(FILTER sources EXCLUDE REGEX
     "/(windows/[a-z_]+|host/probed|process|sampler|shortlist|socket|terminal|version)\\.c$")
set(others backend/amd_targets backend/amd_topology doctor/findings doctor/output doctor/scan
    hub/address music/acestep/lora cli/preset runtime/step_message)
list(TRANSFORM others REPLACE ".+" "${root}/src/\\0.c")
add_library(parsers STATIC ${sources} ${others})
target_include_directories(parsers PUBLIC ${root}/include ${root}/src ${root}/tests)
target_link_libraries(parsers PUBLIC PkgConfig::DEPS m)
include(${root}/cmake/templates.cmake)
add_chat_templates(parsers ${root})

# With small budgets, a slow input shows work that is not counted. With no blocks, the sanitizer
# sees each of a template's values.
list(FILTER sources INCLUDE REGEX "/text/(jinja|grammar)/")
set_property(SOURCE ${sources} PROPERTY COMPILE_DEFINITIONS JINJA_MAX_STEPS=1000000
             JINJA_BLOCK_SIZE=0 AUTOMATON_MAX_WORK=50000)
# Tracing the matcher's comparisons would take most of the time, and guide nothing.
list(FILTER sources INCLUDE REGEX "/(automaton|item_sets|piece_index)\\.c$")
set_property(SOURCE ${sources} PROPERTY COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(support OBJECT ${support_sources} ${root}/tests/support/parsed_reply.c)
target_link_libraries(support PUBLIC parsers)
target_compile_options(support PRIVATE -fno-sanitize=fuzzer-no-link)

# Each NAME.c is a target. support/files.c comes first, so its functions replace those of os/.
file(GLOB targets CONFIGURE_DEPENDS *.c)
foreach(source ${targets})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE support)
  target_link_options(${name} PRIVATE ${checks} -fsanitize=fuzzer -fuse-ld=lld
                      -Wl,--allow-multiple-definition)
endforeach()
