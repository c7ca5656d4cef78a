#include "base/alloc.h"
#include "media/formats.h"

/* It defines MIN and MAX again, which is allowed only after ours. */
#include <libexif/exif-data.h>

static const char exif_start[6] = "Exif\0";

keel_status stored_picture_allocate(stored_picture *stored, size_t width, size_t height,
                                    keel_error *err) {
    if (width > MAX_PICTURE_SIDE || height > MAX_PICTURE_SIDE ||
        width * height > MAX_PICTURE_PIXELS)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "scale the picture down first",
                    "the picture is %zu by %zu pixels, over the limit of %d in all or %d a side",
                    width, height, MAX_PICTURE_PIXELS, MAX_PICTURE_SIDE);
    *stored = (stored_picture){width, height, mem_alloc(width * height, 4), stored->exif};
    return stored->rgba ? KEEL_OK : FAIL_MEMORY(err, "the picture");
}

keel_status picture_damaged(const char *format, const char *reason, keel_error *err) {
    return FAIL(err, KEEL_ERROR_ARGUMENT, "open it in a viewer, and save it again",
                "the %s picture cannot be read: %s", format, reason);
}

static keel_status decode_stored(slice file, stored_picture *stored, keel_error *err) {
    if (slice_starts_with(file, slice_of("\xff\xd8\xff"))) return decode_jpeg(file, stored, err);
    if (slice_starts_with(file, slice_of("\x89PNG"))) return decode_png(file, stored, err);
    if (file.size >= 12 && memcmp(file.data, "RIFF", 4) == 0 &&
        memcmp(file.data + 8, "WEBP", 4) == 0)
        return decode_webp(file, stored, err);
    return FAIL(err, KEEL_ERROR_ARGUMENT, "save it in one of those formats",
                "the picture is not a JPEG, PNG or WebP file");
}

/* EXIF's number, from 1 to 8. As in viewers, data that cannot be read means 1. */
static keel_status read_orientation(const strbuf *exif, unsigned *orientation, keel_error *err) {
    *orientation = 1;
    slice tiff = strbuf_slice(exif), start = {exif_start, sizeof exif_start};
    strbuf block = {0};
    if (!slice_starts_with(tiff, start)) strbuf_append(&block, start.data, start.size);
    strbuf_append(&block, tiff.data, MIN(tiff.size, 64 * KIB));
    bool failed = block.failed || exif->failed;
    ExifData *data =
        failed ? NULL : exif_data_new_from_data((uint8_t *)block.data, (unsigned)block.size);
    strbuf_free(&block);
    if (!data) return FAIL_MEMORY(err, "the picture");
    ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
        *orientation = exif_get_short(entry->data, exif_data_get_byte_order(data));
    if (*orientation < 1 || *orientation > 8) *orientation = 1;
    exif_data_unref(data);
    return KEEL_OK;
}

static keel_status show(const stored_picture *stored, picture *shown, keel_error *err) {
    unsigned orientation;
    TRY(read_orientation(&stored->exif, &orientation, err));
    bool swaps_axes = orientation >= 5;
    bool flips_x = orientation == 2 || orientation == 3 || orientation >= 7;
    bool flips_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    size_t width = stored->width, height = stored->height;
    *shown = (picture){swaps_axes ? height : width, swaps_axes ? width : height,
                       mem_alloc(width * height, 3)};
    if (!shown->rgb) return FAIL_MEMORY(err, "the picture");
    const uint8_t *in = stored->rgba;
    for (size_t row = 0; row < height; row++) {
        for (size_t column = 0; column < width; column++, in += 4) {
            size_t x = flips_x ? width - 1 - column : column, y = flips_y ? height - 1 - row : row;
            uint8_t *out = shown->rgb + 3 * (swaps_axes ? x * height + y : y * width + x);
            for (int c = 0; c < 3; c++)
                out[c] = (uint8_t)(255 - ((255 - in[c]) * in[3] + 127) / 255);
        }
    }
    return KEEL_OK;
}

keel_status picture_decode(slice file, picture *decoded, keel_error *err) {
    *decoded = (picture){0};
    stored_picture stored = {0};
    keel_status status = decode_stored(file, &stored, err);
    if (status == KEEL_OK) status = show(&stored, decoded, err);
    mem_free(stored.rgba);
    strbuf_free(&stored.exif);
    return status;
}

void picture_free(picture *p) {
    mem_free(p->rgb);
    *p = (picture){0};
}
