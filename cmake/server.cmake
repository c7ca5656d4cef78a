pkg_check_modules(SERVER_DEPS REQUIRED IMPORTED_TARGET libmicrohttpd)
sources_in(server_sources server)
add_library(keel_server STATIC ${server_sources})
target_link_libraries(keel_server PUBLIC keel_engine PkgConfig::SERVER_DEPS)
