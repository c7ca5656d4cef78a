#pragma once

/* The pattern of a string `format`, or NULL for one that is only an annotation. */
const char *format_pattern(const char *format);
