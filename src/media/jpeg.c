#include <setjmp.h>
#include <stdio.h>

/* It needs stdio.h, and jerror.h needs it. */
#include <jpeglib.h>

#include <jerror.h>

#include "media/formats.h"

/* A small progressive file can otherwise ask for minutes of work. Encoders write about ten. */
enum { MAX_SCANS = 100 };

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    char reason[JMSG_LENGTH_MAX];
} jpeg_reader;

static void give_up(j_common_ptr jpeg) {
    jpeg_reader *reader = jpeg->client_data;
    jpeg->err->format_message(jpeg, reader->reason);
    longjmp(reader->escape, 1);
}

/* After these warnings the library makes pixels up. Cameras' files often draw the others. */
static void check_warning(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        give_up(jpeg);
}

static void count_scans(j_common_ptr jpeg) {
    jpeg_reader *reader = jpeg->client_data;
    if (reader->jpeg.input_scan_number <= MAX_SCANS) return;
    snprintf(reader->reason, sizeof reader->reason, "it has more than %d scans", MAX_SCANS);
    longjmp(reader->escape, 1);
}

/* Adobe's programs, whose CMYK files are the ones in use, store 255 for no ink. */
static void cmyk_to_rgba(uint8_t *pixel, size_t count) {
    for (; count--; pixel += 4) {
        for (int c = 0; c < 3; c++) pixel[c] = (uint8_t)((pixel[c] * pixel[3] + 127) / 255);
        pixel[3] = 255;
    }
}

static keel_status read_all(jpeg_reader *reader, slice file, stored_picture *stored,
                            keel_error *err) {
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reader->progress;
    jpeg_mem_src(jpeg, (const uint8_t *)file.data, file.size);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    for (jpeg_saved_marker_ptr each = jpeg->marker_list; each; each = each->next)
        if (!stored->exif.size && each->data_length > 6 && memcmp(each->data, "Exif", 5) == 0)
            strbuf_append(&stored->exif, (const char *)each->data + 6, each->data_length - 6);
    TRY(stored_picture_allocate(stored, jpeg->image_width, jpeg->image_height, err));
    bool is_cmyk = jpeg->out_color_space == JCS_CMYK;
    if (!is_cmyk) jpeg->out_color_space = JCS_EXT_RGBA;
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        uint8_t *row = stored->rgba + 4 * stored->width * jpeg->output_scanline;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    if (is_cmyk) cmyk_to_rgba(stored->rgba, stored->width * stored->height);
    return KEEL_OK;
}

static keel_status read_or_escape(jpeg_reader *reader, slice file, stored_picture *stored,
                                  keel_error *err) {
    if (setjmp(reader->escape)) return picture_damaged("JPEG", reader->reason, err);
    return read_all(reader, file, stored, err);
}

keel_status decode_jpeg(slice file, stored_picture *stored, keel_error *err) {
    jpeg_reader reader = {.progress.progress_monitor = count_scans};
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.jpeg.client_data = &reader;
    reader.errors.error_exit = give_up;
    reader.errors.emit_message = check_warning;
    keel_status status = read_or_escape(&reader, file, stored, err);
    jpeg_destroy_decompress(&reader.jpeg);
    return status;
}
