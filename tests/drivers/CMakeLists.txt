# Stand-ins for CUDA's driver and HIP's runtime, which run the kernels' source on the CPU. They are
# for tests only: nothing installs them.

# Sanitizers cannot follow the fibers, and the machine checks each access itself.
add_compile_options(-fno-sanitize=all -O2 -fno-strict-aliasing)
add_link_options(-fno-sanitize=all)
include_directories(${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ..)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(WIN32)
  # Of keel, they take only its stand-ins for glibc.
  set_property(DIRECTORY PROPERTY COMPILE_OPTIONS -O1 -fno-strict-aliasing -ffp-contract=off "SHELL:-include os/windows/libc.h"
               -DPTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP=PTHREAD_RECURSIVE_MUTEX_INITIALIZER)
endif()

include(CheckCSourceRuns)
if(NOT WIN32)
  check_c_source_runs("int main(void) {
    return !__builtin_cpu_supports(\"avx2\") || !__builtin_cpu_supports(\"fma\"); }" HOST_HAS_AVX2)
endif()
if(HOST_HAS_AVX2)
  add_compile_options(-mavx2 -mfma)
endif()

# Whether a file, or a header that it takes from its own folder, tells the matrix tier from others.
function(depends_on_matrices result file)
  file(READ ${file} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  get_filename_component(folder ${file} DIRECTORY)
  string(REGEX MATCH "TIER_MATRIX|FRAGMENTS_HEADER" found "${text}")
  string(REGEX MATCHALL "#include \"[a-z_]+\\.h" headers "${text}")
  list(TRANSFORM headers REPLACE ".*\"" "")
  list(REMOVE_ITEM headers platform.h tiers.h interface.h)
  foreach(header ${headers})
    if(NOT found)
      depends_on_matrices(found ${folder}/${header})
    endif()
  endforeach()
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# compile_for_machine(RESULT FILE.cu...): C files that build the kernels for every machine_tier.
function(compile_for_machine result)
  set(made)
  foreach(kernel ${ARGN})
    get_filename_component(name ${kernel} NAME_WE)
    file(RELATIVE_PATH included ${CMAKE_CURRENT_BINARY_DIR}/kernels ${kernel})
    depends_on_matrices(has_matrices ${kernel})
    set(tiers PLAIN DOT_AND_UP)
    if(has_matrices)
      set(tiers PLAIN DOT MMA WMMA11 WMMA12)
    endif()
    if(name STREQUAL persistent)
      set(tiers MMA)
    elseif(name IN_LIST phase_kernels)
      list(APPEND tiers PHASE)
    endif()
    foreach(tier ${tiers})
      set(file ${CMAKE_CURRENT_BINARY_DIR}/kernels/${name}_${tier}.c)
      file(GENERATE OUTPUT ${file} CONTENT "#define BUILD_FOR_${tier}
#include \"drivers/machine/build.h\"
#include \"${included}\"
")
      list(APPEND made ${file})
    endforeach()
  endforeach()
  set(${result} ${made} PARENT_SCOPE)
endfunction()

file(GLOB kernels CONFIGURE_DEPENDS *.cu ${PROJECT_SOURCE_DIR}/src/backend/gpu/kernels/*.cu)
compile_for_machine(kernel_sources ${kernels})
file(GLOB machine_sources CONFIGURE_DEPENDS machine/*.c runtime/*.c)
list(FILTER machine_sources EXCLUDE REGEX "/pretence.c$")
add_library(pretence OBJECT runtime/pretence.c)
add_library(machine OBJECT ${machine_sources} ${kernel_sources})
set_source_files_properties(machine/instructions.c PROPERTIES COMPILE_OPTIONS -O3)

# stand_in(TARGET FOLDER FILE SOURCE...): builds FOLDER/FILE.
function(stand_in target folder file)
  add_library(${target} MODULE ${ARGN} $<TARGET_OBJECTS:pretence>)
  target_link_libraries(${target} PRIVATE ${system_libraries} -Wl,--no-undefined)
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
endfunction()

if(WIN32)
  set(system_libraries keel_compute -l:libwinpthread.a -Wl,--export-all-symbols)
  stand_in(stand_in_cuda cuda nvcuda.dll cuda.c $<TARGET_OBJECTS:machine>)
  stand_in(stand_in_hip rocm7/bin amdhip64_7.dll hip.c rocm.c $<TARGET_OBJECTS:machine>)
  stand_in(stand_in_hiprtc rocm7/bin hiprtc0700.dll hiprtc.c rocm.c)
  return()
endif()

stand_in(stand_in_cuda cuda libcuda.so.1 cuda.c $<TARGET_OBJECTS:machine>)
stand_in(stand_in_hip rocm7 libamdhip64.so.7 hip.c rocm.c $<TARGET_OBJECTS:machine>)
stand_in(stand_in_hiprtc rocm7 libhiprtc.so.7 hiprtc.c rocm.c)
add_dependencies(stand_in_hip stand_in_hiprtc)
foreach(major 5 6)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/rocm${major})
  foreach(name libamdhip64.so libhiprtc.so)
    file(CREATE_LINK ../rocm7/${name}.7 ${CMAKE_CURRENT_BINARY_DIR}/rocm${major}/${name}.${major}
         SYMBOLIC)
  endforeach()
endforeach()
