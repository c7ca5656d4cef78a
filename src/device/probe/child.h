/* The process in which keel first meets a driver. */
#pragma once

#include "device/probe/registry.h"

/* Serves one request from the parent, and reports how it went. It fails only if there is none. */
keel_status probe_child_main(const registry *backends, keel_error *err);
