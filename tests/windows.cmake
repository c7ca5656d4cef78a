# The unit tests and the stand-ins, for Wine. Those left out test what only Linux has: its files in
# /proc and /sys, its programs, its Vulkan manifests, and fork.
set(posix_only "^(os/test_(file_watch|resources|stamps)|drivers/|device/probe/test_choose")
string(APPEND posix_only "|doctor/test_formats|runtime/test_faults|backend/(test_amd|vulkan/)|cluster/)")
list(FILTER unit_tests EXCLUDE REGEX ${posix_only})
list(FILTER support_sources EXCLUDE REGEX "/fake_drivers\\.c$")
add_compile_options("SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/support/windows/posix.h")
include_directories(support/windows)
link_libraries(-l:libwinpthread.a)

if(KEEL_COMPUTE_ONLY)
  list(FILTER unit_tests INCLUDE REGEX "^(base|os|quant|gguf|graph)/")
  list(FILTER unit_tests EXCLUDE REGEX "json|test_reader") # the second opens files by the thousand
  list(FILTER support_sources INCLUDE REGEX "/(unit|random_tensor)\\.c$")
  set(tested keel_compute)
endif()
