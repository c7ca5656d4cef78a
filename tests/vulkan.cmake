# The conformance suite on lavapipe, for each subgroup size and kernel variant. Compiling shaders
# for lavapipe is slow, so each of those takes its own share of the cases. `ctest -C Full` adds
# every case for every one of them.

# vulkan_test(PROGRAM SUBGROUP VARIANT SHARE): SHARE is as in support/lavapipe.h, or "full".
function(vulkan_test program subgroup variant share)
  set(name vulkan_${program}_${subgroup}_${variant})
  math(EXPR width "32 * ${subgroup}")
  set(environment KEEL_TEST_DEVICE=lavapipe:${variant} LP_NATIVE_VECTOR_WIDTH=${width})
  # A GPU's shapes take lavapipe long to compile, above all for attention.
  if(subgroup EQUAL 16 AND (share STREQUAL full OR
                            (program STREQUAL backend_conformance AND NOT variant STREQUAL float)))
    list(APPEND environment KEEL_TEST_WIDE=1)
  endif()
  if(share STREQUAL full)
    set(name full_${name})
    add_test(NAME ${name} COMMAND ${program} CONFIGURATIONS Full)
  else()
    add_test(NAME ${name} COMMAND ${program})
    list(APPEND environment KEEL_TEST_SHARE=${share})
  endif()
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77)
endfunction()

add_test(NAME vulkan_matrix_shader_is_fresh COMMAND sh ${matrix_script} check ${KEEL_GLSLC})

set_tests_properties(backend_vulkan_device backend_vulkan_limits backend_vulkan_spills
                     PROPERTIES SKIP_RETURN_CODE 77)
if(KEEL_SANITIZE_SHARE)
  set_tests_properties(backend_conformance backend_conformance_layers backend_conformance_attention
                       PROPERTIES ENVIRONMENT KEEL_TEST_SHARE=${KEEL_SANITIZE_SHARE})
endif()
if(KEEL_SANITIZE)
  set_tests_properties(backend_vulkan_spills PROPERTIES DISABLED ON)
  set(leaks LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_LIST_DIR}/vulkan_leaks.txt)
  set_tests_properties(backend_vulkan_device backend_vulkan_limits PROPERTIES ENVIRONMENT ${leaks})
  return()
endif()

set_tests_properties(backend_vulkan_spills PROPERTIES ENVIRONMENT KEEL_TEST_SHARE=0/6)
add_test(NAME full_vulkan_spills COMMAND backend_vulkan_spills CONFIGURATIONS Full)
set_tests_properties(full_vulkan_spills PROPERTIES SKIP_RETURN_CODE 77)

set(share 0)
set(attention_share 0)
foreach(subgroup 4 8 16)
  foreach(variant float integer-dot cooperative-matrix)
    foreach(program backend_conformance backend_conformance_layers plan_failure_e runtime_sequences
                    model_layers)
      vulkan_test(${program} ${subgroup} ${variant} full)
    endforeach()
    vulkan_test(backend_conformance ${subgroup} ${variant} ${share}/27)
    vulkan_test(backend_conformance_layers ${subgroup} ${variant} ${share}/54)
    math(EXPR share "${share} + 1")
  endforeach()
  # Of these, only attention differs between variants.
  vulkan_test(backend_conformance_attention ${subgroup} cooperative-matrix full)
  foreach(program backend_conformance_heads backend_conformance_recurrent)
    vulkan_test(${program} ${subgroup} float full)
    vulkan_test(${program} ${subgroup} float ${attention_share}/9)
  endforeach()
  vulkan_test(plan_failure_e ${subgroup} float 0/1)
  vulkan_test(backend_conformance_signal ${subgroup} float full)
  vulkan_test(backend_conformance_attention ${subgroup} float full)
  vulkan_test(backend_conformance_attention ${subgroup} float ${attention_share}/36)
  math(EXPR attention_share "${attention_share} + 1")
endforeach()
vulkan_test(backend_conformance_signal 8 float 0/2)
vulkan_test(runtime_sequences 8 float 0/1)
vulkan_test(runtime_disk_cache 8 float full)
