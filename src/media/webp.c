#include <webp/demux.h>

#include "media/formats.h"

/* The decoder of animations takes still pictures too. */
keel_status decode_webp(slice file, stored_picture *stored, keel_error *err) {
    WebPData data = {(const uint8_t *)file.data, file.size};
    int width, height, time;
    if (!WebPGetInfo(data.bytes, data.size, &width, &height))
        return picture_damaged("WebP", "its header is damaged", err);
    TRY(stored_picture_allocate(stored, (size_t)width, (size_t)height, err));
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&data, NULL);
    WebPAnimInfo info;
    uint8_t *rgba;
    bool is_whole = decoder && WebPAnimDecoderGetInfo(decoder, &info) &&
                    info.canvas_width == stored->width && info.canvas_height == stored->height &&
                    WebPAnimDecoderGetNext(decoder, &rgba, &time);
    if (is_whole) memcpy(stored->rgba, rgba, 4 * stored->width * stored->height);
    WebPChunkIterator exif;
    if (is_whole && WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder), "EXIF", 1, &exif)) {
        strbuf_append(&stored->exif, (const char *)exif.chunk.bytes, exif.chunk.size);
        WebPDemuxReleaseChunkIterator(&exif);
    }
    WebPAnimDecoderDelete(decoder);
    return is_whole ? KEEL_OK : picture_damaged("WebP", "it is damaged or cut short", err);
}
