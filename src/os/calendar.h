#pragma once

#include "base/common.h"

/* Writes the local date and time as strftime does in the C locale. False if it does not fit. */
bool calendar_format_now(const char *format, char *text, size_t size);
