/* tests/program/test_music.py reads the files back with other programs. */
#include <math.h>

#include "base/alloc.h"
#include "music/audio.h"
#include "os/file.h"
#include "os/tree.h"
#include "support/unit.h"

enum { RATE = 44100, FRAMES = 20000, WAV_HEADER = 44 };

static float samples[FRAMES * AUDIO_CHANNELS];

static keel_status write_song(const char *path, audio_settings settings, progress_handler progress,
                              keel_error *err) {
    audio_file *file;
    TRY(audio_create(path, true, settings, &file, err));
    keel_status status = audio_expect(file, RATE, FRAMES, 1, err);
    if (status == KEEL_OK) status = audio_append(file, samples, FRAMES / 2, err);
    if (status == KEEL_OK) status = audio_append(file, samples + FRAMES, FRAMES / 2, err);
    if (status == KEEL_OK) status = audio_save(file, progress, err);
    audio_free(file);
    return status;
}

static bool cancel_late(void *user, const char *job, uint64_t done, uint64_t total) {
    (void)user, (void)job, (void)total;
    return done == 0;
}

TEST(a_failure_leaves_the_old_file_and_nothing_else) {
    keel_error err;
    test_path path = scratch_file("kept/song.mp3", "old", 3);
    audio_settings settings = {.format = AUDIO_MP3, .mp3_bitrate = 128, .peak_clip = 10};
    memset(samples, 0, sizeof samples);
    CHECK_FAILS(write_song(path.text, settings, (progress_handler){0}, &err), KEEL_ERROR_NUMERIC,
                "nothing but silence");
    samples[(size_t)AUDIO_CHANNELS * RATE / 4] = NAN;
    CHECK_FAILS(write_song(path.text, settings, (progress_handler){0}, &err), KEEL_ERROR_NUMERIC,
                "a NaN or an infinity at 0.25 s");
    samples[(size_t)AUDIO_CHANNELS * RATE / 4] = 1;
    CHECK_FAILS(write_song(path.text, settings, (progress_handler){cancel_late, NULL}, &err),
                KEEL_ERROR_CANCELLED, "interrupted");

    strbuf names = {0}, contents = {0};
    CHECK_OK(folder_names(scratch_path("kept").text, &names, &err));
    CHECK_OK(file_read(path.text, MIB, &contents, &err));
    assert_int_equal(names.size, sizeof "song.mp3");
    assert_string_equal(contents.data, "old");
    strbuf_free(&names);
    strbuf_free(&contents);
}

/* A click in silence has a percentile of zero, which must not become an infinite gain. */
TEST(a_lone_click_is_scaled_by_its_peak) {
    keel_error err;
    test_path path = scratch_path("click.wav");
    memset(samples, 0, sizeof samples);
    samples[1] = -0.25f;
    CHECK_OK(write_song(path.text,
                        (audio_settings){.format = AUDIO_WAV16, .peak_clip = MAX_PEAK_CLIP},
                        (progress_handler){0}, &err));
    strbuf bytes = {0};
    CHECK_OK(file_read(path.text, MIB, &bytes, &err));
    assert_memory_equal(bytes.data + WAV_HEADER, "\0\0\x01\x80\0\0", 6);
    strbuf_free(&bytes);
}

TEST(a_song_that_the_format_cannot_hold_is_refused_before_it_is_made) {
    keel_error err;
    test_path path = scratch_path("long");
    audio_file *wav, *mp3;
    CHECK_OK(audio_create(path.text, true, (audio_settings){.format = AUDIO_WAV32}, &wav, &err));
    CHECK_OK(audio_create(path.text, true,
                          (audio_settings){.format = AUDIO_MP3, .mp3_bitrate = 128}, &mp3, &err));
    CHECK_FAILS(audio_expect(wav, RATE, GIB, 1, &err), KEEL_ERROR_LIMIT, "holds 4 GiB");
    CHECK_FAILS(audio_expect(mp3, 96000, 1, 1, &err), KEEL_ERROR_UNSUPPORTED, "96000 samples");
    CHECK_FAILS(audio_expect(mp3, RATE, GIB << 20, 1, &err), KEEL_ERROR_IO, "of disk");
    audio_free(wav);
    audio_free(mp3);
}

TEST(every_allocation_may_fail) {
    keel_error err;
    test_path path = scratch_path("any.wav");
    samples[0] = 1;
    for (long nth = 1;; nth++) {
        mem_fail_nth(nth);
        keel_status status = write_song(path.text, (audio_settings){.format = AUDIO_WAV24},
                                        (progress_handler){0}, &err);
        bool unmet = mem_fail_nth(0);
        assert_int_equal(status, unmet ? KEEL_OK : KEEL_ERROR_MEMORY);
        if (unmet) break;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failure_leaves_the_old_file_and_nothing_else),
        cmocka_unit_test(a_lone_click_is_scaled_by_its_peak),
        cmocka_unit_test(a_song_that_the_format_cannot_hold_is_refused_before_it_is_made),
        cmocka_unit_test(every_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
