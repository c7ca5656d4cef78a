# The HIP back end: its sources, and the kernels' text as a C table for hiprtc. It needs nothing of
# ROCm's to build. Run as a script, this file writes the table.
if(CMAKE_SCRIPT_MODE_FILE)
  set(rows "")
  foreach(source ${SOURCES})
    # As #include lines name it.
    string(REGEX REPLACE "^.*/src/(backend/gpu/kernels/)?" "" name ${source})
    file(READ ${source} bytes HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${bytes}")
    string(APPEND rows "    {\"${name}\", \"${escaped}\"},\n")
  endforeach()
  file(WRITE ${TABLE} "#include \"backend/hip/sources.h\"
const hip_source hip_sources[] = {\n${rows}    {0},\n};\n")
  return()
endif()

set(hip_kernel_folder ${PROJECT_SOURCE_DIR}/src/backend/gpu/kernels)
file(GLOB hip_kernel_files CONFIGURE_DEPENDS ${hip_kernel_folder}/*.cu ${hip_kernel_folder}/*.h)
list(FILTER hip_kernel_files EXCLUDE REGEX "_(ptx|mma)\\.h$")
list(APPEND hip_kernel_files ${scalar_headers})
set(hip_table ${PROJECT_BINARY_DIR}/hip_sources.c)
add_custom_command(OUTPUT ${hip_table} DEPENDS ${hip_kernel_files} ${CMAKE_CURRENT_LIST_FILE}
                   VERBATIM COMMAND ${CMAKE_COMMAND} "-DSOURCES=${hip_kernel_files}"
                                    -DTABLE=${hip_table} -P ${CMAKE_CURRENT_LIST_FILE})

sources_in(hip_backend_sources backend/hip)
target_sources(keel_engine PRIVATE ${hip_backend_sources} ${hip_table})
