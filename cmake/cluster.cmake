# keel-mpi. It is neither installed nor built by default, so no package depends on MPI.
set(mpi_module ${KEEL_MPI})
if(KEEL_MPI STREQUAL openmpi)
  set(mpi_module ompi-c)
endif()
pkg_check_modules(MPI_${KEEL_MPI} REQUIRED IMPORTED_TARGET ${mpi_module})

# Ranks compare a digest of the sources, so that each machine may make its own build.
file(GLOB_RECURSE digested CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/* ${PROJECT_SOURCE_DIR}/include/*)
set(digest ${PROJECT_BINARY_DIR}/build_digest.c)
add_custom_command(OUTPUT ${digest} DEPENDS ${digested} ${PROJECT_SOURCE_DIR}/scripts/source_digest.sh
                   COMMAND scripts/source_digest.sh ${digest} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

sources_in(cluster_sources cluster)
add_executable(keel-mpi EXCLUDE_FROM_ALL ${cluster_sources} ${digest})
target_link_libraries(keel-mpi PRIVATE ${program_parts} PkgConfig::MPI_${KEEL_MPI})
