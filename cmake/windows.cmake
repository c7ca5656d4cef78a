# What every target of the Windows build needs. cmake/mingw.cmake is its toolchain.
enable_language(RC)
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
set(CMAKE_C_VISIBILITY_PRESET default)
add_compile_definitions(_WIN32_WINNT=0x0A00 __USE_MINGW_ANSI_STDIO=1 _POSIX_THREAD_SAFE_FUNCTIONS
                        CURL_STATICLIB PCRE2_STATIC UTF8PROC_STATIC)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:SHELL:-include ${PROJECT_SOURCE_DIR}/src/os/windows/libc.h>"
                    $<$<COMPILE_LANGUAGE:C>:-mno-ms-bitfields>)
include_directories(src/os/windows/include)
add_link_options(-static-libgcc -Wl,--stack,8388608)
set(system_libraries ws2_32 crypt32 winhttp bcrypt synchronization setupapi uuid)

# Only these of Debian's own headers may be seen: the rest are glibc's.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
foreach(folder vulkan vk_video)
  file(CREATE_LINK /usr/include/${folder} ${PROJECT_BINARY_DIR}/include/${folder} SYMBOLIC)
endforeach()
set(VULKAN_HEADERS ${PROJECT_BINARY_DIR}/include CACHE PATH "")

set(manifest ${PROJECT_BINARY_DIR}/manifest.rc)
file(GENERATE OUTPUT ${manifest} CONTENT "1 24 \"${PROJECT_SOURCE_DIR}/cmake/installed/keel.manifest\"\n")
set(CMAKE_CROSSCOMPILING_EMULATOR wine)
