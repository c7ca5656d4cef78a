# The Vulkan back end: its sources, and its shaders compiled to SPIR-V and embedded as a C table.
find_path(VULKAN_HEADERS vulkan/vulkan_core.h)
find_program(KEEL_GLSLC glslc DOC "The shader compiler")
if(NOT VULKAN_HEADERS OR NOT KEEL_GLSLC)
  message(FATAL_ERROR "keel needs the Vulkan headers and glslc: `make deps` installs them.")
endif()

set(shader_folder ${PROJECT_SOURCE_DIR}/src/backend/vulkan/shaders)
set(spirv_folder ${PROJECT_BINARY_DIR}/shaders)
file(MAKE_DIRECTORY ${spirv_folder})
file(GLOB shaders CONFIGURE_DEPENDS ${shader_folder}/*.comp)
file(GLOB shader_headers CONFIGURE_DEPENDS ${shader_folder}/*.glsl ${shader_folder}/*.h)
list(APPEND shader_headers ${scalar_headers})

# A shader that needs an extension which this glslc lacks is left out, and with it its variant.
foreach(name round matvec_dot matmul_dot matmul_matrix)
  set(extension_of_${name} GL_EXT_spirv_intrinsics)
endforeach()

function(glslc_lacks extension result)
  file(WRITE ${spirv_folder}/trial.comp
       "#version 450\n#extension ${extension} : require\nvoid main() {}\n")
  execute_process(COMMAND ${KEEL_GLSLC} --target-env=vulkan1.1 -o trial.spv trial.comp
                  WORKING_DIRECTORY ${spirv_folder} RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  set(${result} ${failed} PARENT_SCOPE)
endfunction()

# The shaders whose SPIR-V is kept in the repository. A stale copy must never run.
set(matrix_script ${PROJECT_SOURCE_DIR}/scripts/matrix_shader.sh)
function(embed_matrix_shader name spirv is_stale)
  set(kept ${shader_folder}/${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
               ${kept}.comp ${kept}.spv ${kept}.sha256 ${shader_headers})
  execute_process(COMMAND sh ${matrix_script} check ${KEEL_GLSLC} ${name} RESULT_VARIABLE failed)
  set(${is_stale} ${failed} PARENT_SCOPE)
  file(READ ${kept}.spv bytes HEX)
  string(REGEX REPLACE "(..)(..)(..)(..)" "0x\\4\\3\\2\\1,\n" words "${bytes}")
  file(GENERATE OUTPUT ${spirv} CONTENT "{${words}}")
endfunction()

set(arrays "")
set(table "")
set(spirv_files "")
foreach(source ${shaders})
  get_filename_component(name ${source} NAME_WE)
  string(TOUPPER SHADER_${name} id)
  if(extension_of_${name})
    glslc_lacks(${extension_of_${name}} lacks)
    if(lacks)
      message(STATUS "${KEEL_GLSLC} lacks ${extension_of_${name}}, so ${name}.comp is left out")
      continue()
    endif()
  endif()
  set(spirv ${spirv_folder}/${name}.inc)
  if(name MATCHES _matrix$)
    embed_matrix_shader(${name} ${spirv} is_stale)
    if(is_stale)
      message(WARNING "${name}.spv is older than its source, so it is left out: see ${matrix_script}")
      continue()
    endif()
  else()
    add_custom_command(OUTPUT ${spirv} DEPENDS ${source} ${shader_headers} VERBATIM
                       COMMAND ${KEEL_GLSLC} --target-env=vulkan1.1 -I ${PROJECT_SOURCE_DIR}/src
                               -O -mfmt=c -o ${spirv} ${source})
  endif()
  list(APPEND spirv_files ${spirv})
  string(APPEND arrays "static const uint32_t ${name}_words[] =\n#include \"${name}.inc\"\n;\n")
  string(APPEND table "    [${id}] = {\"${name}\", ${name}_words, sizeof ${name}_words},\n")
endforeach()

file(GENERATE OUTPUT ${spirv_folder}/table.c CONTENT "#include \"backend/vulkan/shaders.h\"
${arrays}const shader_code vulkan_shaders[SHADER_COUNT] = {\n${table}};\n")
set_source_files_properties(${spirv_folder}/table.c PROPERTIES OBJECT_DEPENDS "${spirv_files}")

sources_in(vulkan_sources backend/vulkan)
target_sources(keel_engine PRIVATE ${vulkan_sources} ${spirv_folder}/table.c)
target_include_directories(keel_engine SYSTEM PUBLIC ${VULKAN_HEADERS})
