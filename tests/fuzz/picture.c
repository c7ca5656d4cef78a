/* A JPEG, PNG or WebP file. Its last two bytes also give the size that it is resized to. */
#include "media/picture.h"

#include "fuzz/support/fuzz.h"

void fuzz_one(slice input) {
    picture whole, resized;
    if (!passed(picture_decode(input, &whole, &last_error))) return;
    MUST(whole.width && whole.height && whole.width * whole.height <= MAX_PICTURE_PIXELS);
    size_t width = 1 + (uint8_t)input.data[input.size - 1] % 32;
    size_t height = 1 + (uint8_t)input.data[input.size - 2] % 32;
    if (whole.width * whole.height < 1 << 16) {
        resize_filter filter = (resize_filter)(input.size % (RESIZE_LANCZOS + 1));
        MUST_PASS(picture_resize(&whole, width, height, filter, &resized, &last_error));
        picture_free(&resized);
    }
    picture_free(&whole);
}
