/* The device registry: the only place that names back ends. */
#pragma once

#include "backend/backend.h"

/* `name` is NULL for the default device. An unknown name is an error that lists the known ones. */
keel_status device_open(const char *name, const device_options *options, device **opened,
                        keel_error *err);
void device_close(device *dev); /* NULL does nothing */
