# The conformance suite on the stand-ins for CUDA and HIP. To run one program by hand:
#
#     ninja -C build stand_in_cuda backend_conformance
#     LD_LIBRARY_PATH=build/tests/drivers/cuda KEEL_TEST_DEVICE=cuda0:dp4a build/tests/backend_conformance
#
# For HIP, build stand_in_hip and use drivers/rocm7 and hip0. drivers/runtime/pretence.h says how
# KEEL_TEST_GPUS changes the machine.

set(stand_ins ${CMAKE_CURRENT_BINARY_DIR}/drivers)
foreach(program drivers_guards drivers_hip_guards)
  target_compile_definitions(${program} PRIVATE STAND_INS="${stand_ins}")
endforeach()
if(KEEL_SANITIZE)
  set_tests_properties(drivers_guards drivers_hip_guards PROPERTIES DISABLED ON)
  add_subdirectory(drivers EXCLUDE_FROM_ALL)
  return()
endif()
add_subdirectory(drivers)

# gpu_test(NAME PROGRAM FOLDER DEVICE MACHINE SHARE): SHARE is as in support/lavapipe.h, or "full".
function(gpu_test name program folder device machine share)
  set(name gpu_${name}_${program})
  set(environment LD_LIBRARY_PATH=${stand_ins}/${folder} KEEL_TEST_DEVICE=${device}
                  "KEEL_TEST_GPUS=${machine}" VK_LOADER_DRIVERS_DISABLE=*)
  if(share STREQUAL full)
    set(name full_${name})
    add_test(NAME ${name} COMMAND ${program} CONFIGURATIONS Full)
  else()
    add_test(NAME ${name} COMMAND ${program})
    list(APPEND environment KEEL_TEST_SHARE=${share})
  endif()
  # keel's cache does not notice that the machine has changed.
  set(own ${CMAKE_CURRENT_BINARY_DIR}/cache/${name})
  list(APPEND environment KEEL_TEST_CACHE=${own} KEEL_TEST_ROOT=${own})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}")
endfunction()

# Each tier is one share of the cases: every other one with graphs, on a small chip, and the rest
# without, on a large one. `ctest -C Full` adds every case for every tier, both ways.
set(tier_count 9)
set(tier_number 0)
function(gpu_tier chip folder device)
  string(REGEX MATCH "[^:]+" name ${chip})
  set(graphs "${chip} processors=3")
  set(launches "seed=1 missing=cuGraphLaunch missing=hipGraphLaunch ${chip} processors=40")
  math(EXPR odd "(${tier_number} + ${tier_number} / 4) % 2")
  set(ways graphs launches)
  list(GET ways ${odd} sampled)
  foreach(program backend_conformance backend_conformance_layers backend_conformance_attention
                  backend_conformance_heads backend_conformance_recurrent
                  backend_conformance_signal plan_failure_e)
    gpu_test(${name}_${sampled} ${program} ${folder} ${device} "${${sampled}}"
             ${tier_number}/${tier_count})
    foreach(way ${ways})
      gpu_test(${name}_${way} ${program} ${folder} ${device} "${${way}}" full)
    endforeach()
  endforeach()
  foreach(way ${ways})
    gpu_test(${name}_${way} runtime_sequences ${folder} ${device} "${${way}}" full)
    gpu_test(${name}_${way} model_layers ${folder} ${device} "${${way}}" full)
  endforeach()
  if(name MATCHES "^(sm_50|sm_90|gfx906|gfx1201)$")
    gpu_test(${name}_${sampled} runtime_sequences ${folder} ${device} "${${sampled}}" 0/1)
  endif()
  math(EXPR tier_number "${tier_number} + 1")
  set(tier_number ${tier_number} PARENT_SCOPE)
endfunction()

gpu_tier(sm_50 cuda cuda0:plain)
gpu_tier(sm_61 cuda cuda0:dp4a)
gpu_tier(sm_90 cuda cuda0:wgmma)
gpu_tier(sm_80 cuda cuda0:mma)
gpu_tier(gfx90c:xnack- rocm5 hip0:plain)
gpu_tier(gfx906:sramecc+:xnack- rocm6 hip0:dot)
gpu_tier(gfx1100 rocm6 hip0:wmma)
gpu_tier(gfx1201 rocm7 hip0:wmma)
gpu_tier(sm_120 cuda cuda0:mma-overlap)

# The persistent kernel runs the same sources as the tiers above, so it gets a smaller share.
foreach(program backend_conformance backend_conformance_layers backend_conformance_attention
                backend_conformance_heads plan_failure_e runtime_sequences model_layers)
  gpu_test(persistent_small ${program} cuda cuda0:wgmma-persistent "sm_90 cooperative processors=3" full)
  gpu_test(persistent_large ${program} cuda cuda0:mma-persistent "sm_120 cooperative processors=40" full)
endforeach()
foreach(program backend_conformance_layers plan_failure_e)
  gpu_test(persistent_small ${program} cuda cuda0:wgmma-persistent "sm_90 cooperative processors=3" 1/12)
endforeach()
