# The tests of the CPU kernels again, with the x86 tiers above AVX2 compiled against SIMDe. The
# target `simulate` builds and runs them all. The objects are linked first, so they replace the
# library's.
set(tier_sources tier.c)
foreach(tier avx_vnni avx512_bw avx512 avx512_bf16)
  list(APPEND tier_sources tiers/${tier}_products.c tiers/${tier}_operations.c)
endforeach()
list(TRANSFORM tier_sources PREPEND ${PROJECT_SOURCE_DIR}/src/backend/cpu/)
add_library(simulated_tiers OBJECT EXCLUDE_FROM_ALL ${tier_sources})
target_link_libraries(simulated_tiers PRIVATE keel_compute)
target_compile_definitions(simulated_tiers PRIVATE QUICK_TO_COMPILE)
target_compile_options(simulated_tiers PRIVATE -O1 -mavx2 -mfma -mf16c -Wno-psabi
                       -include ${PROJECT_SOURCE_DIR}/tests/backend/cpu/simulated_tiers.h)
# Or clang-tidy would read each of these files twice.
set_target_properties(simulated_tiers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_custom_target(simulate)
foreach(test kernel_check backend_conformance backend_conformance_attention
             backend_conformance_layers backend_conformance_signal backend_conformance_heads
             backend_conformance_recurrent plan_random_graphs)
  get_target_property(sources ${test} SOURCES)
  add_executable(simulated_${test} EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(simulated_${test} PRIVATE simulated_tiers test_support)
  set_target_properties(simulated_${test} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_custom_target(run_simulated_${test} COMMAND simulated_${test})
  add_dependencies(simulate run_simulated_${test})
endforeach()
