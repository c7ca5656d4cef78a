cmake_minimum_required(VERSION 3.16)
project(keel VERSION 0.2.0 LANGUAGES C)

option(KEEL_TESTS "Build the tests" OFF)
option(KEEL_WERROR "Treat compiler warnings as errors" OFF)
option(KEEL_COMPUTE_ONLY "Build only the part that needs no library, for cross-compiling" OFF)
option(KEEL_WITHOUT_PTX "Leave out CUDA's kernels, for a build that is only tested" OFF)
set(KEEL_MPI "" CACHE STRING "mpich or openmpi, to have the target keel-mpi")
set(KEEL_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Contraction is off so that a kernel's bits depend on its source, not on the compiler.
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wstrict-prototypes
                    -Wmissing-prototypes -ffp-contract=off -fno-math-errno)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
if(KEEL_WERROR)
  add_compile_options(-Werror)
endif()
if(KEEL_SANITIZE)
  set(CMAKE_C_FLAGS_RELEASE "-O1 -g1")
  add_compile_options(-fsanitize=${KEEL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${KEEL_SANITIZE})
endif()

# Code for one kind of system is in a folder named after it.
set(other_system windows)
if(WIN32)
  set(other_system posix)
  include(cmake/windows.cmake)
else()
  find_package(Threads REQUIRED)
  set(system_libraries Threads::Threads m ${CMAKE_DL_LIBS})
  set(doctor_libraries libelf libzstd liblz4 zlib)
  set(line_editor libedit)
endif()

function(sources_in result)
  list(TRANSFORM ARGN REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/src/\\1/*.c")
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${ARGN})
  list(FILTER found EXCLUDE REGEX "/src/.*/${other_system}/[^/]*$")
  set(${result} ${found} PARENT_SCOPE)
endfunction()

sources_in(compute_sources base os quant gguf graph backend plan)
list(FILTER compute_sources EXCLUDE REGEX "/src/(backend/(vulkan|gpu|cuda|hip)/|base/json_)")
add_library(keel_compute STATIC ${compute_sources})
target_include_directories(keel_compute PUBLIC include src)
target_compile_definitions(keel_compute PRIVATE KEEL_VERSION="${PROJECT_VERSION}")
target_link_libraries(keel_compute PUBLIC ${system_libraries})
# Shaders and GPU kernels include these too.
set(scalar_headers ${PROJECT_SOURCE_DIR}/src/backend/scalar_functions.h
                   ${PROJECT_SOURCE_DIR}/src/graph/activations.h)
include(cmake/kernels.cmake)

if(NOT KEEL_COMPUTE_ONLY)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(ENGINE_DEPS REQUIRED IMPORTED_TARGET jansson libpcre2-8 libutf8proc libcurl lame
                    libjpeg libpng libwebpdemux libexif nettle sndfile libmpg123 soxr
                    ${doctor_libraries})
  pkg_check_modules(CLI_DEPS REQUIRED IMPORTED_TARGET jansson ${line_editor})

  sources_in(engine_sources device text media nn model runtime vision embed generate api hub music doctor)
  add_library(keel_engine STATIC ${engine_sources} src/base/json_parse.c)
  target_link_libraries(keel_engine PUBLIC keel_compute PkgConfig::ENGINE_DEPS ${system_libraries})
  include(cmake/templates.cmake)
  add_chat_templates(keel_engine ${PROJECT_SOURCE_DIR})
  include(cmake/vulkan.cmake)
  include(cmake/gpu.cmake)
  include(cmake/hip.cmake)

  include(cmake/server.cmake)
  if(WIN32)
    # jansson's header names Microsoft's formats, though it is built for C99's.
    target_compile_options(keel_server PRIVATE -Wno-format)
  endif()

  sources_in(cli_sources cli)
  list(FILTER cli_sources EXCLUDE REGEX "/src/cli/keel\\.c$")
  add_library(keel_cli OBJECT ${cli_sources})
  target_link_libraries(keel_cli PRIVATE keel_server PkgConfig::CLI_DEPS)
  add_executable(keel src/cli/keel.c ${manifest})
  include(cmake/page.cmake)
  # Taking the libraries whole makes a name that two files define an error, not a silent choice.
  set(program_parts keel_cli -Wl,--whole-archive keel_server keel_engine keel_compute
                    -Wl,--no-whole-archive PkgConfig::CLI_DEPS)
  target_link_libraries(keel PRIVATE ${program_parts})
  if(KEEL_MPI)
    include(cmake/cluster.cmake)
  endif()

  add_executable(steps bench/steps.c)
  target_link_libraries(steps PRIVATE keel_engine)

  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/keel.h)
  file(READ include/keel.h declarations)
  string(REGEX MATCHALL "\nKEEL_API [^(]*" api_functions "${declarations}")
  list(TRANSFORM api_functions REPLACE ".*[ *]" "")
  if(WIN32)
    include(cmake/windows_package.cmake)
  elseif(NOT KEEL_SANITIZE)
    include(cmake/library.cmake)
    include(cmake/install.cmake)
  endif()
endif()

if(WIN32 AND KEEL_COMPUTE_ONLY)
  include(cmake/windows_sample.cmake)
endif()

add_executable(bandwidth bench/bandwidth.c)
target_link_libraries(bandwidth PRIVATE keel_compute)

if(KEEL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
