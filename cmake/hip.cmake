# The HIP back end: its sources, and the kernels' text as a C table for hiprtc. It needs nothing of
# ROCm's to build.
set(hip_kernel_folder ${PROJECT_SOURCE_DIR}/src/backend/gpu/kernels)
file(GLOB hip_kernel_files CONFIGURE_DEPENDS ${hip_kernel_folder}/*.cu ${hip_kernel_folder}/*.h)
list(FILTER hip_kernel_files EXCLUDE REGEX "_(ptx|mma)\\.h$")
list(APPEND hip_kernel_files ${scalar_headers})

set(embedded "")
set(table "")
foreach(source ${hip_kernel_files})
  # As #include lines name it.
  string(REGEX REPLACE "^.*/src/(backend/gpu/kernels/)?" "" path ${source})
  string(MAKE_C_IDENTIFIER "hip_text_${path}" name)
  string(APPEND embedded "EMBED(${name}, \"${source}\")\n")
  string(APPEND table "    {\"${path}\", ${name}},\n")
endforeach()

set(hip_table ${PROJECT_BINARY_DIR}/hip_sources.c)
file(GENERATE OUTPUT ${hip_table} CONTENT "#include \"backend/hip/sources.h\"
#include \"base/embed.h\"
${embedded}const hip_source hip_sources[] = {\n${table}    {0},\n};\n")
set_source_files_properties(${hip_table} PROPERTIES OBJECT_DEPENDS "${hip_kernel_files}")

sources_in(hip_backend_sources backend/hip)
target_sources(keel_engine PRIVATE ${hip_backend_sources} ${hip_table})
