/* Decodes a picture, perhaps resizes it, and writes it as a PPM file.
 *
 *     picture IN OUT [WIDTH HEIGHT FILTER]
 *
 * FILTER is the number of a resize_filter.
 */
#include "media/picture.h"

#include <stdio.h>
#include <stdlib.h>

#include "os/file.h"

typedef struct {
    strbuf file;
    picture decoded, resized;
} job;

static keel_status run(job *j, char **argv, keel_error *err) {
    TRY(file_read(argv[1], GIB, &j->file, err));
    TRY(picture_decode(strbuf_slice(&j->file), &j->decoded, err));
    if (argv[3])
        TRY(picture_resize(&j->decoded, strtoul(argv[3], NULL, 10), strtoul(argv[4], NULL, 10),
                           (resize_filter)strtoul(argv[5], NULL, 10), &j->resized, err));
    const picture *p = argv[3] ? &j->resized : &j->decoded;
    char header[64];
    snprintf(header, sizeof header, "P6 %zu %zu 255\n", p->width, p->height);
    slice parts[] = {slice_of(header), {(const char *)p->rgb, 3 * p->width * p->height}};
    return file_write(argv[2], parts, COUNT_OF(parts), err);
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 6) return 2;
    job j = {0};
    keel_error err;
    keel_status status = run(&j, argv, &err);
    if (status != KEEL_OK) fprintf(stderr, "%s\n%s\n", err.cause, err.remedy);
    picture_free(&j.resized);
    picture_free(&j.decoded);
    strbuf_free(&j.file);
    return status != KEEL_OK;
}
