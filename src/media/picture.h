/* Pictures: decoding JPEG, PNG and WebP, and resizing. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

enum { MAX_PICTURE_PIXELS = 1 << 26, MAX_PICTURE_SIDE = 1 << 16 };

/* Rows from the top, with a byte each for red, green and blue. */
typedef struct {
    size_t width, height;
    uint8_t *rgb;
} picture;

/* Gives what a viewer shows: turned as its EXIF data says, and on white where it is transparent. Of
 * an animation it takes the first frame. One that is too large is refused before it is decoded. */
keel_status picture_decode(slice file, picture *decoded, keel_error *err);

typedef enum { RESIZE_BILINEAR, RESIZE_BICUBIC, RESIZE_LANCZOS } resize_filter;

/* As Pillow does, with which the models were trained: along the rows, and then the columns. */
keel_status picture_resize(const picture *from, size_t width, size_t height, resize_filter filter,
                           picture *resized, keel_error *err);

void picture_free(picture *p);
