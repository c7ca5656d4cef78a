# The conformance suite on the stand-ins for CUDA and HIP. To run one program by hand:
#
#     ninja -C build stand_in_cuda backend_conformance
#     LD_LIBRARY_PATH=build/tests/drivers/cuda KEEL_TEST_DEVICE=cuda0:dp4a build/tests/backend_conformance
#
# drivers/runtime/pretence.h says how KEEL_TEST_GPUS changes the machine.

if(KEEL_SANITIZE)
  add_subdirectory(drivers EXCLUDE_FROM_ALL)
  return()
endif()
add_subdirectory(drivers)
