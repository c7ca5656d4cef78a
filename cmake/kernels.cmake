# The decoders and the packer run over every weight at load; -O3 lets the compiler vectorize them.
sources_in(load_sources quant)
if(KEEL_SANITIZE)
  # Instrumenting the unrolled kernels would take longer than the rest of the build.
  target_compile_definitions(keel_compute PRIVATE QUICK_TO_COMPILE)
else()
  set_source_files_properties(${load_sources} src/backend/cpu/packed.c PROPERTIES COMPILE_OPTIONS -O3)
endif()

# Only a tier's own files are compiled for its instruction set, so the binary starts on any processor.
function(cpu_tier name processors)
  set(sources src/backend/cpu/tiers/${name}_products.c src/backend/cpu/tiers/${name}_operations.c)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES ${processors})
    set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${ARGN}")
  else()
    set_source_files_properties(${sources} PROPERTIES HEADER_FILE_ONLY ON)
  endif()
endfunction()

set(avx2 -mavx2 -mfma -mf16c -mtune=skylake)
set(neon -march=armv8.2-a+dotprod)
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  # Or GCC rebuilds vector constants inside loops, three instructions at a time.
  list(APPEND avx2 -mtune-ctrl=^inter_unit_moves_to_vec)
  # Or it moves a whole tile's loads to the front, and spills them.
  list(APPEND neon -fno-schedule-insns -fno-tree-ter)
endif()
set(avx512_bw ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(avx512 ${avx512_bw} -mavx512vnni)
cpu_tier(avx2 "x86_64|AMD64" ${avx2})
cpu_tier(avx_vnni "x86_64|AMD64" ${avx2} -mavxvnni)
cpu_tier(avx512_bw "x86_64|AMD64" ${avx512_bw})
cpu_tier(avx512 "x86_64|AMD64" ${avx512})
cpu_tier(avx512_bf16 "x86_64|AMD64" ${avx512} -mavx512bf16)
cpu_tier(neon "aarch64|arm64" ${neon})
