/* What the decoder of each format gives to picture.c. */
#pragma once

#include "base/strbuf.h"
#include "media/picture.h"

/* Start from {0}. The caller frees it, even after a failure. */
typedef struct {
    size_t width, height;
    uint8_t *rgba;
    strbuf exif; /* from its TIFF header on; empty if it has none */
} stored_picture;

/* Checks the size against the limits, and makes room for the pixels. */
keel_status stored_picture_allocate(stored_picture *stored, size_t width, size_t height,
                                    keel_error *err);

keel_status picture_damaged(const char *format, const char *reason, keel_error *err);

keel_status decode_jpeg(slice file, stored_picture *stored, keel_error *err);
keel_status decode_png(slice file, stored_picture *stored, keel_error *err);
keel_status decode_webp(slice file, stored_picture *stored, keel_error *err);
