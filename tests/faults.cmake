# The tests of faults, which docs/internals/development.md describes.

foreach(call calloc aligned_alloc realloc free mmap64 munmap pthread_create)
  target_link_options(runtime_faults PRIVATE -Wl,--wrap=${call})
endforeach()
if(KEEL_SANITIZE)
  return()
endif()

# faults_test(NAME BACKEND LIBRARY MACHINE): MACHINE is as in drivers/runtime/pretence.h.
function(faults_test name backend library machine)
  add_test(NAME faults_${name} COMMAND runtime_faults ${backend} $<TARGET_FILE:${library}>)
  set_tests_properties(faults_${name} PROPERTIES ENVIRONMENT
                       "KEEL_TEST_GPUS=${machine};KEEL_TEST_ROOT=${CMAKE_CURRENT_BINARY_DIR}/cache")
endfunction()

faults_test(cuda cuda stand_in_cuda "sm_90 processors=1")
faults_test(hip hip stand_in_hip "gfx90c:xnack- integrated memory=1M processors=1")
faults_test(vulkan vulkan vulkan_gpu "")

add_library(faulty_system MODULE drivers/faulty_system.c)
target_link_libraries(faulty_system PRIVATE ${CMAKE_DL_LIBS})
