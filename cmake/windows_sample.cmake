# For `make test-windows-sample`, which has no time to build the libraries or to optimize.
target_compile_definitions(keel_compute PRIVATE QUICK_TO_COMPILE)
target_compile_options(keel_compute PRIVATE -O1 -g0)

# The rest of keel is only checked by the compiler, against Debian's headers of the libraries.
sources_in(unlinked *)
list(REMOVE_ITEM unlinked ${compute_sources})
list(FILTER unlinked EXCLUDE REGEX "/src/cluster/")
add_library(unlinked OBJECT ${unlinked})
target_include_directories(unlinked PRIVATE include src ${VULKAN_HEADERS})
target_compile_options(unlinked PRIVATE -O0 -g0 -Wno-format "SHELL:-idirafter /usr/include"
                       "SHELL:-idirafter /usr/include/x86_64-linux-gnu")
