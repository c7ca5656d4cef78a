# The kernel harness needs no library, so that it can be cross-compiled and run in emulators.
file(GLOB harness_sources CONFIGURE_DEPENDS backend/cpu/kernel_check/*.c)
add_executable(kernel_check ${harness_sources} support/random_tensor.c)
target_include_directories(kernel_check PRIVATE .)
target_link_libraries(kernel_check PRIVATE keel_compute)
add_test(NAME kernel_check COMMAND kernel_check)
if(WIN32)
  target_compile_options(kernel_check PRIVATE "SHELL:-include support/windows/aligned.h")
endif()

if(KEEL_COMPUTE_ONLY AND NOT WIN32)
  return()
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
file(GLOB_RECURSE unit_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c)
list(FILTER unit_tests EXCLUDE REGEX "/${other_system}/")
set(tested keel_server)
if(WIN32)
  include(windows.cmake)
endif()

add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PRIVATE KEEL_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           KEEL_TEST_CACHE="${CMAKE_CURRENT_BINARY_DIR}/cache")
target_link_libraries(test_support PUBLIC ${tested} PkgConfig::CMOCKA)

# Each FOLDER/test_NAME.c is the unit test FOLDER_NAME. Each tools/NAME.c is a small program through
# which the Python tests compare one part with an outside reference.
foreach(source ${unit_tests})
  string(REGEX REPLACE "test_(.*)\\.c$" "\\1" name ${source})
  string(REPLACE "/" "_" name ${name})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

if(WIN32)
  if(NOT KEEL_COMPUTE_ONLY)
    add_subdirectory(drivers)
    add_executable(read_sound tools/read_sound.c)
    target_link_libraries(read_sound PRIVATE keel_engine)
  endif()
  return()
endif()

# The worker's test again, with all that its threads share compiled for ThreadSanitizer. The rest
# comes from the ordinary libraries.
set(shared_between_threads server/worker generate/completion generate/logprobs runtime/batcher
    runtime/engine runtime/engine_load runtime/engine_steps
    runtime/kv_cache runtime/page_pool runtime/step_inputs text/sampler text/shortlist os/posix/thread
    os/posix/socket base/alloc)
list(TRANSFORM shared_between_threads REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0.c")
add_executable(races EXCLUDE_FROM_ALL server/test_worker.c ${shared_between_threads})
target_compile_options(races PRIVATE -fsanitize=thread -O1)
target_link_libraries(races PRIVATE test_support -fsanitize=thread)

include(${PROJECT_SOURCE_DIR}/cmake/simulated_tiers.cmake)

file(GLOB tools CONFIGURE_DEPENDS tools/*.c)
foreach(source ${tools})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE keel_engine)
endforeach()

find_path(VULKAN_HEADERS vulkan/vulkan_core.h)
if(VULKAN_HEADERS)
  add_library(vulkan_gpu MODULE drivers/vulkan_gpu.c drivers/vulkan_ledger.c)
  target_include_directories(vulkan_gpu PRIVATE . ${PROJECT_SOURCE_DIR}/src ${VULKAN_HEADERS})
  target_link_libraries(vulkan_gpu PRIVATE ${CMAKE_DL_LIBS})
endif()
target_link_libraries(parse_reply PRIVATE test_support)

# Never built: it gives clang-tidy the flags for the fuzz targets, which are a project of their own.
file(GLOB_RECURSE fuzz_sources CONFIGURE_DEPENDS fuzz/*.c)
add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
target_link_libraries(fuzz_sources PRIVATE test_support)

include(vulkan.cmake)
include(gpu.cmake)
include(faults.cmake)
include(gpu_check/gpu_check.cmake)
