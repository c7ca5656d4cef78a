# The launch layer that CUDA and HIP share, and the CUDA back end: each kernel is compiled to PTX for
# each tier, and embedded.
find_program(KEEL_CLANG NAMES clang DOC "The compiler of PTX")
if(NOT KEEL_CLANG)
  message(FATAL_ERROR "keel needs clang, to make its PTX: `make deps` installs it.")
endif()

set(kernel_folder ${PROJECT_SOURCE_DIR}/src/backend/gpu/kernels)
set(ptx_folder ${PROJECT_BINARY_DIR}/ptx)
file(MAKE_DIRECTORY ${ptx_folder})
file(GLOB kernel_sources CONFIGURE_DEPENDS ${kernel_folder}/*.cu)
if(KEEL_WITHOUT_PTX)
  set(kernel_sources "")
endif()
file(GLOB kernel_headers CONFIGURE_DEPENDS ${kernel_folder}/*.h)
list(APPEND kernel_headers ${scalar_headers})

# Naming a folder with no toolkit keeps clang from raising the PTX version to match one.
set(ptx_flags -x cuda --cuda-device-only -nocudainc -nocudalib --cuda-path=${ptx_folder} -S -O2
              -ffp-contract=off -fno-strict-aliasing -Wall -Wextra -Wshadow -Wno-unused-function
              -I ${PROJECT_SOURCE_DIR}/src)
if(KEEL_WERROR)
  list(APPEND ptx_flags -Werror)
endif()
set(chips sm_50 sm_61 sm_80)
set(versions ptx60 ptx60 ptx70)

# These also compile to phases of the persistent kernel, so they keep the rule in kernels/phase.h.
set(phase_kernels attend_mma gather heads map matvec_few matvec_one norm stage)

set(embedded "")
set(table "")
set(ptx_files "")

# embed_ptx(SYMBOL SOURCE TIER FILE [FLAG...])
macro(embed_ptx symbol source tier file)
  list(GET chips ${tier} chip)
  list(GET versions ${tier} version)
  set(ptx ${ptx_folder}/${file}.${chip}.ptx)
  add_custom_command(OUTPUT ${ptx} DEPENDS ${source} ${kernel_headers} VERBATIM
                     COMMAND ${KEEL_CLANG} ${ptx_flags} ${ARGN} -DGPU_TIER=${tier} --cuda-gpu-arch=${chip}
                             -Xclang -target-feature -Xclang +${version} -o ${ptx} ${source})
  list(APPEND ptx_files ${ptx})
  string(APPEND embedded "EMBED(${symbol}, \"${ptx}\")\n")
endmacro()

foreach(source ${kernel_sources})
  get_filename_component(name ${source} NAME_WE)
  foreach(tier 0 1 2)
    embed_ptx(ptx_${name}_${tier} ${source} ${tier} ${name})
  endforeach()
  set(phase NULL)
  if(name IN_LIST phase_kernels)
    set(phase ptx_${name}_phase)
    embed_ptx(${phase} ${source} 2 ${name}.phase -DGPU_PHASE)
  endif()
  string(APPEND table "    {\"${name}\", {ptx_${name}_0, ptx_${name}_1, ptx_${name}_2}, ${phase}},\n")
endforeach()

file(GENERATE OUTPUT ${ptx_folder}/table.c CONTENT "#include \"backend/cuda/ptx_files.h\"
#include \"base/embed.h\"
${embedded}const ptx_file ptx_files[] = {\n${table}    {0},\n};\n")
set_source_files_properties(${ptx_folder}/table.c PROPERTIES OBJECT_DEPENDS "${ptx_files}")

sources_in(gpu_sources backend/gpu backend/cuda)
target_sources(keel_engine PRIVATE ${gpu_sources} ${ptx_folder}/table.c)
