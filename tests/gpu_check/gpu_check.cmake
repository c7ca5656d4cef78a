# gpu_check holds every conformance program, each with its main renamed, so that the bundle carries
# the kernels once.
set(suites ${unit_tests})
list(FILTER suites INCLUDE REGEX "^backend/test_conformance|^plan/test_failure_e")
set(declarations "")
set(rows "")
set(suite_objects "")
foreach(source ${suites})
  string(REGEX REPLACE "(.*)/test_(.*)\\.c$" "\\1_\\2" name ${source})
  add_custom_command(OUTPUT ${name}.o DEPENDS ${name} $<TARGET_OBJECTS:${name}> VERBATIM
                     COMMAND ${CMAKE_OBJCOPY} --redefine-sym main=${name}_main
                             $<TARGET_OBJECTS:${name}> ${name}.o)
  list(APPEND suite_objects ${name}.o)
  string(APPEND declarations "int ${name}_main(void);\n")
  string(APPEND rows "    {\"${name}\", ${name}_main},\n")
endforeach()
file(GENERATE OUTPUT suites.c CONTENT "#include \"gpu_check/parts.h\"
${declarations}const suite suites[] = {\n${rows}};
const size_t suite_count = COUNT_OF(suites);\n")

file(GLOB gpu_check_sources CONFIGURE_DEPENDS gpu_check/*.c)
add_executable(gpu_check ${gpu_check_sources} ${CMAKE_CURRENT_BINARY_DIR}/suites.c ${suite_objects})
target_link_libraries(gpu_check PRIVATE test_support -Wl,--as-needed)
