#include <png.h>

#include "media/formats.h"

static void give_up(png_structp png, const char *reason) {
    (void)picture_damaged("PNG", reason, png_get_error_ptr(png));
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, const char *warning) {
    (void)png, (void)warning;
}

static void read_bytes(png_structp png, uint8_t *to, size_t count) {
    slice *rest = png_get_io_ptr(png);
    if (count > rest->size) png_error(png, "the file is cut short");
    memcpy(to, rest->data, count);
    *rest = (slice){rest->data + count, rest->size - count};
    /* libpng takes the memory for some chunks before it reads them. */
    if (png_get_io_state(png) & PNG_IO_CHUNK_HDR && png_get_uint_32(to) > rest->size)
        png_error(png, "the file is cut short");
}

static keel_status read_all(png_structp png, png_infop info, stored_picture *stored,
                            keel_error *err) {
    /* Compressed text and profiles could take far longer than the pixels, and are of no use. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER,
                                (const uint8_t *)"iCCP\0iTXt\0sPLT\0tEXt\0zTXt", 5);
    png_read_info(png, info);
    TRY(stored_picture_allocate(stored, png_get_image_width(png, info),
                                png_get_image_height(png, info), err));
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 255, PNG_FILLER_AFTER);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    while (passes--)
        for (size_t y = 0; y < stored->height; y++)
            png_read_row(png, stored->rgba + 4 * stored->width * y, NULL);
    png_read_end(png, info);
    uint8_t *exif;
    png_uint_32 size;
    if (png_get_eXIf_1(png, info, &size, &exif)) strbuf_append(&stored->exif, (char *)exif, size);
    return KEEL_OK;
}

static keel_status read_or_escape(png_structp png, png_infop info, stored_picture *stored,
                                  keel_error *err) {
    if (setjmp(png_jmpbuf(png))) return err->status;
    return read_all(png, info, stored, err);
}

keel_status decode_png(slice file, stored_picture *stored, keel_error *err) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, err, give_up, ignore_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &file, read_bytes);
    keel_status status =
        info ? read_or_escape(png, info, stored, err) : FAIL_MEMORY(err, "the picture");
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}
