#include <stdlib.h>

#include "base/alloc.h"
#include "base/random.h"
#include "music/acestep/writer.h"
#include "music/vocabulary.h"
#include "support/unit.h"
#include "text/tokenize/vocab.h"
#include "text/utf8.h"

enum { BYTES = 256, TRIALS = 24 };

/* A model whose tokens are bytes. It has a script for its free text, or else random logits. */
typedef struct {
    tokenizer *tok;
    sampler *chooser;
    rng random;
    const char *caption, *lyrics;
    strbuf seen;
    size_t tokens_seen;
    float logits[ACE_WRITER_ROWS];
} fake_model;

static keel_error err;
static fake_model model;

static int set_up(void **state) {
    (void)state;
    json_t *vocab = json_object();
    for (int byte = 0; byte < BYTES; byte++) {
        strbuf spelling = {0};
        spell_byte_level((slice){&(char){(char)byte}, 1}, &spelling);
        json_object_set_new(vocab, spelling.data, json_integer(byte));
        strbuf_free(&spelling);
    }
    json_object_set_new(vocab, "zq", json_integer(BYTES));
    json_t *root = json_pack("{s{sos[s]}}", "model", "vocab", vocab, "merges", "z q");
    CHECK_OK(vocabulary_from_json(root, &model.tok, &err));
    json_decref(root);
    sampler_options options = {.temperature = 1, .top_p = 0.9f, .repeat_penalty = 1};
    CHECK_OK(sampler_create(&options, ACE_WRITER_ROWS, &model.chooser, &err));
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    tokenizer_free(model.tok);
    sampler_free(model.chooser);
    strbuf_free(&model.seen);
    return 0;
}

/* The byte of `script` that follows what the model has written after `start`; or -1. */
static int scripted_byte(const char *start, const char *script) {
    const char *found = script ? strstr(strbuf_string(&model.seen), start) : NULL;
    size_t written = found ? strlen(found) - strlen(start) : 0;
    return found && written <= strlen(script) ? (uint8_t)script[written] : -1;
}

static keel_status continue_with(void *user, const token_id *tokens, size_t count, float **logits,
                                 keel_error *unused) {
    (void)user, (void)unused;
    model.tokens_seen += count;
    for (size_t i = 0; i < count; i++) {
        CHECK(tokens[i] <= BYTES || tokens[i] == ACE_THINK || tokens[i] == ACE_THINK_END);
        tokenizer_decode(model.tok, &tokens[i], 1, false, &model.seen);
        if (tokens[i] == ACE_THINK_END) strbuf_puts(&model.seen, "</think>");
    }
    float *row = *logits = model.logits;
    for (size_t i = 0; i < ACE_WRITER_ROWS; i++) row[i] = -1e4f;
    for (size_t i = 0; i < BYTES; i++) row[i] = (float)rng_below(&model.random, 100);
    const token_id enders[] = {'\n', ACE_END_OF_TEXT, ACE_TURN_START, ACE_TURN_END};
    for (size_t i = 0; i < COUNT_OF(enders); i++) row[enders[i]] = rng_below(&model.random, 115);

    int byte = scripted_byte("</think>", model.lyrics);
    if (byte < 0) byte = scripted_byte("caption:", model.caption);
    if (byte >= 0) row[byte ? byte : ACE_TURN_END] = 1000;
    if (byte == 0) row['d'] = 900;
    return KEEL_OK;
}

static keel_status complete(ace_brief *brief, bool rewrites_caption) {
    strbuf_truncate(&model.seen, 0);
    model.tokens_seen = 0;
    size_t most = ace_most_written(brief, rewrites_caption);
    ace_writer writer = {.tok = model.tok,
                         .chooser = model.chooser,
                         .rewrites_caption = rewrites_caption,
                         .continue_with = continue_with};
    keel_status status = ace_write(&writer, brief, &err);
    CHECK(model.tokens_seen <= most);
    return status;
}

static bool is_between(const char *text, long least, long most) {
    char *end;
    long number = strtol(text, &end, 10);
    return !*end && *text != '0' && number >= least && number <= most;
}

static bool is_key(const char *text) {
    const char *mode = strchr(text, ' ');
    return mode && mode - text <= 4 && *text >= 'A' && *text <= 'G' &&
           (strcmp(mode, " major") == 0 || strcmp(mode, " minor") == 0);
}

static bool is_clean(const strbuf *text) {
    return text->size && strlen(text->data) == text->size && !strchr(text->data, '\033') &&
           utf8_valid_size(strbuf_slice(text)) == text->size;
}

TEST(random_logits_always_give_a_valid_brief) {
    model.caption = model.lyrics = NULL;
    for (int trial = 0; trial < TRIALS; trial++) {
        ace_brief brief = {0};
        strbuf_puts(&brief.caption, "cello");
        ace_field kept = (ace_field)(trial % ACE_FIELD_COUNT);
        ace_value given = ace_value_at(kept, 3);
        bool is_given = trial % 2 && kept != ACE_LANGUAGE;
        if (is_given) brief.values[kept] = given;
        CHECK_OK(complete(&brief, trial % 3));

        const ace_value *values = brief.values;
        CHECK(is_between(values[ACE_BPM].text, 30, 300));
        CHECK(is_between(values[ACE_DURATION].text, 10, 600));
        CHECK(is_key(values[ACE_KEYSCALE].text));
        CHECK(*ace_value_named(ACE_LANGUAGE, slice_of(values[ACE_LANGUAGE].text)).text);
        const char *beats = values[ACE_TIMESIGNATURE].text;
        CHECK(is_between(beats, 2, 6) && *beats != '5');
        CHECK(!is_given || strcmp(values[kept].text, given.text) == 0);
        CHECK(is_clean(&brief.caption) && is_clean(&brief.lyrics) && !ace_brief_has_gaps(&brief));
        CHECK(!strchr(brief.caption.data, '`'));
        CHECK(trial % 3 || strcmp(brief.caption.data, "cello") == 0);
        ace_brief_free(&brief);
    }
}

TEST(there_are_as_many_values_as_the_authors_list) {
    const size_t counts[ACE_FIELD_COUNT] = {271, 591, 70, 51, 4};
    for (ace_field field = 0; field < ACE_FIELD_COUNT; field++)
        CHECK(*ace_value_at(field, counts[field] - 1).text &&
              !*ace_value_at(field, counts[field]).text);
}

TEST(a_caption_is_unfolded_and_the_lyrics_are_cleaned) {
    model.caption = " 'Genre: it''s\n  folded'\n";
    model.lyrics = "\n\n# Languages\nen\n\n# Lyric\n[verse]\nl\033a \377la \n";
    ace_brief brief = {.values[ACE_BPM] = {"120"}, .values[ACE_LANGUAGE] = {"de"}};
    CHECK_OK(complete(&brief, true));
    assert_string_equal(brief.caption.data, "Genre: it's folded");
    assert_string_equal(brief.lyrics.data, "[verse]\nla la");
    CHECK(strstr(model.seen.data, "\nbpm: 120\ncaption: 'Genre: it''s\n  folded'\nduration: "));
    CHECK(strstr(model.seen.data, "\nlanguage: de\ntimesignature: "));
    ace_brief_free(&brief);
}

TEST(empty_answers_keep_the_caption_and_make_an_instrumental) {
    model.caption = model.lyrics = "\n";
    ace_brief brief = {0};
    strbuf_puts(&brief.caption, "cello");
    CHECK_OK(complete(&brief, true));
    assert_string_equal(brief.caption.data, "cello");
    assert_string_equal(brief.lyrics.data, ACE_INSTRUMENTAL);
    assert_string_equal(brief.values[ACE_LANGUAGE].text, "unknown");
    ace_brief_free(&brief);
}

TEST(an_endless_caption_is_cut) {
    static char endless[2 * ACE_MAX_CAPTION_TOKENS];
    memset(endless, 'a', sizeof endless - 1);
    model.caption = endless;
    model.lyrics = "la";
    ace_brief brief = {0};
    CHECK_OK(complete(&brief, true));
    CHECK(brief.caption.size == ACE_MAX_CAPTION_TOKENS && strstr(model.seen.data, "a\nduration: "));
    ace_brief_free(&brief);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_logits_always_give_a_valid_brief),
        cmocka_unit_test(there_are_as_many_values_as_the_authors_list),
        cmocka_unit_test(a_caption_is_unfolded_and_the_lyrics_are_cleaned),
        cmocka_unit_test(empty_answers_keep_the_caption_and_make_an_instrumental),
        cmocka_unit_test(an_endless_caption_is_cut),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
