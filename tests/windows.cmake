# The unit tests and the stand-ins, for Wine. Those left out need signals, fork, links or /proc.
set(posix_only "^(os/test_(files|file_watch|resources|stamps)|drivers/|device/probe/test_choose")
string(APPEND posix_only "|server/test_(server|worker)|doctor/test_formats|hub/test_convert|runtime/test_(faults|engine)|backend/(test_amd|vulkan/)|gguf/test_reader)")
list(FILTER unit_tests EXCLUDE REGEX ${posix_only})
list(FILTER support_sources EXCLUDE REGEX "/fake_drivers\\.c$")
add_compile_options("SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/support/windows/posix.h")
link_libraries(-l:libwinpthread.a)
