# The conformance suite on the stand-ins for CUDA and HIP. To run one program by hand:
#
#     ninja -C build stand_in_cuda backend_conformance
#     LD_LIBRARY_PATH=build/tests/drivers/cuda KEEL_TEST_DEVICE=cuda0:dp4a build/tests/backend_conformance
#
# drivers/runtime/pretence.h says how KEEL_TEST_GPUS changes the machine.

set(stand_ins ${CMAKE_CURRENT_BINARY_DIR}/drivers)
target_compile_definitions(drivers_guards PRIVATE STAND_INS="${stand_ins}")
target_sources(drivers_guards PRIVATE ${PROJECT_SOURCE_DIR}/src/backend/gpu/api.c)
if(KEEL_SANITIZE)
  set_tests_properties(drivers_guards PROPERTIES DISABLED ON)
  add_subdirectory(drivers EXCLUDE_FROM_ALL)
  return()
endif()
add_subdirectory(drivers)
