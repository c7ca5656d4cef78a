#include "media/sound.h"

#include <math.h>
#include <soxr.h>

#include "base/alloc.h"
#include "media/sound_decoder.h"
#include "os/file.h"

enum { SIDES = 2, BLOCK = 4096, RESIDENT_BYTES = 1 << 20 };

struct sound {
    sound_order order;
    file_map map;
    size_t released; /* bytes of the map that need not stay resident */
    size_t frames;
    unsigned bits;
    float shares[MAX_SOUND_CHANNELS][SIDES];

    sound_decoder decoder;
    soxr_t resampler;  /* NULL if the rates are equal */
    size_t next;       /* the frame that is given next */
    size_t used, held; /* frames of `block` */
    float block[BLOCK * MAX_SOUND_CHANNELS], skipped[BLOCK * SIDES];
};

/* The speakers are Left, Right, Centre, the surrounds l and r, and low-frequency Effects, which are
 * dropped. Past the standard layouts, channels go to each side in turn. */
static void find_shares(sound *s) {
    static const char *const layouts[][2] = {
        {"C", "C"},         {"LR", "LR"},         {"LRC", "LCR"},         {"LRlr", "LRlr"},
        {"LRClr", "LCRlr"}, {"LRCElr", "LCRlrE"}, {"LRCEClr", "LCRlrCE"}, {"LRCElrlr", "LCRlrlrE"}};
    size_t channels = (size_t)s->decoder.channels;
    const char *layout =
        channels <= COUNT_OF(layouts) ? layouts[channels - 1][s->decoder.is_ogg] : NULL;
    for (size_t side = 0; side < SIDES; side++) {
        float sum = 0;
        for (size_t c = 0; c < channels; c++) {
            int speaker = layout ? layout[c] : "LR"[c % SIDES];
            bool is_faint = speaker == 'C' || speaker == "lr"[side];
            sum += s->shares[c][side] = speaker == "LR"[side] ? 1 : is_faint ? sqrtf(0.5f) : 0;
        }
        for (size_t c = 0; c < channels; c++) s->shares[c][side] /= sum;
    }
}

static keel_status start(sound *s, keel_error *err) {
    sound_decoder_close(&s->decoder);
    s->next = s->used = s->held = s->released = 0;
    TRY(sound_decoder_open(s->order.bytes, &s->decoder, err));
    long rate = s->decoder.rate;
    if (rate < MIN_SOUND_RATE || rate > MAX_SOUND_RATE || s->decoder.channels > MAX_SOUND_CHANNELS)
        return FAIL(err, KEEL_ERROR_LIMIT, "convert it to stereo at 48 kHz",
                    "it has %d channels at %ld Hz, and keel reads up to %d, at %d to %d Hz",
                    s->decoder.channels, rate, MAX_SOUND_CHANNELS, MIN_SOUND_RATE, MAX_SOUND_RATE);
    find_shares(s);
    return KEEL_OK;
}

static keel_status decode_block(sound *s, keel_error *err) {
    s->used = 0;
    TRY(sound_decode(&s->decoder, s->block, BLOCK, &s->held, err));
    if (s->map.data && s->decoder.place >= s->released + RESIDENT_BYTES) {
        file_map_done_with(s->map.data, s->decoder.place);
        s->released = s->decoder.place;
    }
    return KEEL_OK;
}

static bool fits_bits(float sample, unsigned bits) {
    float scaled = sample * (float)(1 << (bits - 1));
    return sample >= -1 && sample < 1 && scaled == (float)(int32_t)scaled;
}

static keel_status measure(sound *s, keel_error *err) {
    TRY(start(s, err));
    uint64_t rate = (uint64_t)s->decoder.rate, frames = 0;
    s->bits = 16;
    do {
        TRY(decode_block(s, err));
        for (size_t i = 0; i < s->held * (size_t)s->decoder.channels; i++) {
            if (!isfinite(s->block[i]))
                return FAIL(err, KEEL_ERROR_FORMAT, "export it again",
                            "it holds a NaN or an infinity");
            while (s->bits < 32 && !fits_bits(s->block[i], s->bits)) s->bits += 8;
        }
        frames += s->held;
        if (frames > s->order.most_seconds * rate)
            return FAIL(err, KEEL_ERROR_LIMIT, "cut it shorter",
                        "it is longer than the %u s that a recording may last",
                        s->order.most_seconds);
    } while (s->held);
    s->frames = (size_t)((frames * s->order.rate + rate / 2) / rate);
    s->next = SIZE_MAX;
    if (s->frames) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_FORMAT, "get another copy, or " REMEDY_CONVERT,
                "it holds no sound, or its header gives no length");
}

static keel_status named(const sound *s, keel_status status, keel_error *err) {
    if (status != KEEL_OK) error_prefix(err, "%s", s->order.name);
    return status;
}

keel_status sound_open(sound_order order, sound **opened, keel_error *err) {
    sound *s = NEW(sound);
    if (!s) return FAIL_MEMORY(err, "a recording");
    keel_status status = order.bytes.data ? KEEL_OK : file_map_open(order.name, &s->map, err);
    s->order = order;
    if (s->map.data) s->order.bytes = (slice){(const char *)s->map.data, s->map.size};
    if (status == KEEL_OK) status = named(s, measure(s, err), err);
    if (status == KEEL_OK)
        *opened = s;
    else
        sound_close(s);
    return status;
}

void sound_close(sound *s) {
    if (!s) return;
    soxr_delete(s->resampler);
    sound_decoder_close(&s->decoder);
    file_map_close(&s->map);
    mem_free(s);
}

size_t sound_frames(const sound *s) {
    return s->frames;
}

const char *sound_extension(const sound *s) {
    return s->decoder.extension;
}

unsigned sound_bits(const sound *s) {
    return s->bits;
}

/* In place. Mono grows, so it goes backwards. */
static void mix_to_stereo(sound *s) {
    size_t channels = (size_t)s->decoder.channels;
    if (channels == SIDES) return;
    for (size_t step = 0; step < s->held; step++) {
        size_t frame = channels == 1 ? s->held - 1 - step : step;
        float mixed[SIDES] = {0};
        for (size_t c = 0; c < channels; c++)
            for (size_t side = 0; side < SIDES; side++)
                mixed[side] += s->block[frame * channels + c] * s->shares[c][side];
        memcpy(s->block + frame * SIDES, mixed, sizeof mixed);
    }
}

static keel_status restart(sound *s, keel_error *err) {
    TRY(start(s, err));
    if (s->decoder.rate == (long)s->order.rate) return KEEL_OK;
    soxr_delete(s->resampler);
    s->resampler =
        soxr_create((double)s->decoder.rate, s->order.rate, SIDES, NULL, NULL, NULL, NULL);
    return s->resampler ? KEEL_OK : FAIL_MEMORY(err, "the resampler");
}

/* It leaves `samples` alone past the end. */
static keel_status read_on(sound *s, size_t count, float *samples, keel_error *err) {
    s->next += count;
    while (count) {
        if (s->used == s->held) {
            TRY(decode_block(s, err));
            mix_to_stereo(s);
        }
        const float *from = s->held ? s->block + s->used * SIDES : NULL;
        size_t taken = MIN(s->held - s->used, count), made = taken;
        if (s->resampler) {
            if (soxr_process(s->resampler, from, s->held - s->used, &taken, samples, count, &made))
                return FAIL_MEMORY(err, "the resampler");
        } else if (from) {
            memcpy(samples, from, made * SIDES * sizeof *samples);
        }
        if (!from && !made) break;
        s->used += taken;
        samples += made * SIDES;
        count -= made;
    }
    return KEEL_OK;
}

static keel_status read_at(sound *s, size_t first, size_t count, float *samples, keel_error *err) {
    if (first < s->next) TRY(restart(s, err));
    while (s->next < first) TRY(read_on(s, MIN(first - s->next, BLOCK), s->skipped, err));
    return read_on(s, count, samples, err);
}

keel_status sound_read(sound *s, size_t first, size_t count, float *samples, keel_error *err) {
    memset(samples, 0, count * SIDES * sizeof *samples);
    if (first >= s->frames) return KEEL_OK;
    return named(s, read_at(s, first, MIN(count, s->frames - first), samples, err), err);
}
