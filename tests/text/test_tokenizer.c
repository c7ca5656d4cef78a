/* Tiny vocabularies, sound and damaged. */
#include "support/unit.h"

#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/log.h"
#include "gguf/writer.h"
#include "text/tokenizer.h"

#define KEY(name) "tokenizer.ggml." name

/* In place of the file's own value for the key. With no `items`, the key is left out. */
typedef struct {
    const char *key;
    uint64_t kind;     /* a gguf_kind */
    const void *items; /* for strings, each ends in '|' */
    int64_t count;     /* or SINGLE */
} change;

enum { SINGLE = -1 };

#define TEXT(key, text) ((change){key, GGUF_STRING, text "|", SINGLE})
#define NUMBER(key, number) ((change){key, GGUF_I32, &(int32_t){number}, SINGLE})
#define FLAG(key, value) ((change){key, GGUF_BOOL, &(bool){value}, SINGLE})
#define WITHOUT(name) ((change){.key = (name)})
#define CHANGES(...) ((change[]){__VA_ARGS__, {0}})
#define SENTENCEPIECE                                  \
    TEXT(KEY("model"), "llama"), (change) {            \
        KEY("tokens"), GGUF_STRING, piece_tokens, SIZE \
    }

enum { UNK, BOS, EOS, THINK, A, B, LESS, MORE, S, SPACE, AB, SPACE_AB, LESS_S, BA, SIZE };

static const char byte_tokens[] = "<unk>|<s>|</s>|<think>|a|b|<|>|s|Ġ|ab|Ġab|<s|ba|";
static const char piece_tokens[] = "<unk>|<s>|</s>|<think>|a|b|<|>|s|▁|ab|▁ab|<s|<0xFF>|";

static const change sound_file[] = {
    {KEY("model"), GGUF_STRING, "gpt2|", SINGLE},
    {KEY("pre"), GGUF_STRING, "qwen2|", SINGLE},
    {KEY("tokens"), GGUF_STRING, byte_tokens, SIZE},
    {KEY("token_type"), GGUF_I32, (int32_t[SIZE]){2, 3, 3, 4, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}, SIZE},
    {KEY("merges"), GGUF_STRING, "a b|Ġ ab|< s|<s >|", 4},
    {KEY("bos_token_id"), GGUF_U32, &(uint32_t){BOS}, SINGLE},
    {KEY("eos_token_id"), GGUF_U32, &(uint32_t){EOS}, SINGLE},
    {"tokenizer.chat_template", GGUF_STRING, "plain|", SINGLE},
    {"tokenizer.chat_template.tool_use", GGUF_STRING, "tools|", SINGLE},
};

static const change unchanged[1];
static keel_error err;
static char warning[1024];

static void keep_warning(void *user, log_level level, const char *line) {
    (void)user;
    if (level == LOG_WARNING) snprintf(warning, sizeof warning, "%s", line);
}

static void write_value(gguf_writer *writer, change value) {
    if (!value.items) return;
    slice strings[SIZE];
    if (value.kind == GGUF_STRING) {
        size_t count = 0;
        for (const char *at = value.items; *at; at += strings[count++].size + 1)
            strings[count] = (slice){at, strcspn(at, "|")};
        value.items = strings;
    }
    if (value.count == SINGLE)
        gguf_add_value(writer, value.key, value.kind, value.items);
    else
        gguf_add_array(writer, value.key, value.kind, value.items, (size_t)value.count);
}

static gguf_file *open_changed(const change *changes) {
    test_path path = scratch_path("vocab.gguf");
    gguf_writer *writer;
    CHECK_OK(gguf_writer_create(path.text, &writer, &err));
    for (size_t i = 0; i < COUNT_OF(sound_file); i++) {
        const change *found = changes;
        while (found->key && strcmp(found->key, sound_file[i].key) != 0) found++;
        if (!found->key) write_value(writer, sound_file[i]);
    }
    for (; changes->key; changes++) write_value(writer, *changes);
    CHECK_OK(gguf_writer_commit(writer, &err));
    gguf_file *file;
    CHECK_OK(gguf_open(path.text, &file, &err));
    return file;
}

/* Replaced by each load. */
static tokenizer *tok;

static keel_status load(const change *changes) {
    gguf_file *file = open_changed(changes);
    tokenizer_free(tok);
    tok = NULL;
    warning[0] = '\0';
    keel_status status = tokenizer_load(file, &tok, &err);
    gguf_close(file);
    return status;
}

/* A token that is already in the list must stay there, and count for nothing. */
static bool encodes_as(const char *text, encode_options options, const token_id *wanted) {
    token_list tokens = {0};
    CHECK(token_list_append(&tokens, &(token_id){BOS}, 1));
    CHECK_OK(tokenizer_encode(tok, slice_of(text), options, &tokens, &err));
    size_t same = 0;
    while (wanted[same] != NO_TOKEN && same < tokens.count && tokens.ids[same] == wanted[same])
        same++;
    bool equal = same == tokens.count && wanted[same] == NO_TOKEN;
    token_list_free(&tokens);
    return equal;
}

#define CHECK_IDS(text, options, ...) \
    CHECK(encodes_as(text, options, (token_id[]){BOS, __VA_ARGS__, NO_TOKEN}))

static const encode_options plain = {0}, prompt = {.add_special = true, .parse_control = true};

TEST(bos_and_eos_are_added_once_and_only_if_asked_for) {
    CHECK_OK(load(unchanged));
    CHECK_IDS("ab", prompt, AB);
    CHECK_OK(load(CHANGES(TEXT(KEY("pre"), "llama-bpe"))));
    CHECK_IDS("ab", prompt, BOS, AB);
    CHECK_OK(load(CHANGES(FLAG(KEY("add_bos_token"), true), FLAG(KEY("add_eos_token"), true))));
    CHECK_IDS("ab", plain, AB);
    CHECK_IDS("", prompt, BOS, EOS);
    CHECK_IDS("<s>ab</s>", prompt, BOS, AB, EOS);
    CHECK_IDS("a<s>", prompt, BOS, A, BOS, EOS);
}

TEST(absent_ids_have_defaults) {
    CHECK_OK(
        load(CHANGES(SENTENCEPIECE, WITHOUT(KEY("bos_token_id")), WITHOUT(KEY("eos_token_id")))));
    CHECK_IDS("ab", prompt, BOS, SPACE_AB);
    CHECK(tokenizer_describe(tok)->eos == EOS);
    CHECK_OK(load(CHANGES(WITHOUT(KEY("eos_token_id")))));
    CHECK(tokenizer_describe(tok)->eos == NO_TOKEN && !tokenizer_is_end(tok, 11));
}

static encode_options with_literals(const byte_range *literals, size_t count) {
    return (encode_options){.parse_control = true, .literals = literals, .literal_count = count};
}

TEST(a_control_token_that_overlaps_a_literal_stays_text) {
    CHECK_OK(load(unchanged));
    for (size_t start = 0; start <= 5; start++) {
        for (size_t end = start; end <= 5; end++) {
            encode_options options = with_literals(&(byte_range){start, end}, 1);
            if (MAX(start, 1) < MIN(end, 4))
                CHECK_IDS("a<s>b", options, A, LESS_S, MORE, B);
            else
                CHECK_IDS("a<s>b", options, A, BOS, B);
        }
    }
    const byte_range several[] = {{0, 1}, {4, 4}, {8, 17}};
    CHECK_IDS("ab<s>a<s><think>a<s>", with_literals(several, 3), AB, BOS, A, LESS_S, MORE, THINK, A,
              BOS);
}

TEST(merging_never_builds_a_control_token) {
    CHECK_OK(load(CHANGES(SENTENCEPIECE)));
    CHECK_IDS("<s><think>", plain, SPACE, LESS_S, MORE, THINK);

    const int32_t types[SIZE] = {2, 3, 3, 4, 1, 1, 1, 1, 1, 1, [AB] = 3, 1, 1, 1};
    CHECK_OK(
        load(CHANGES(TEXT(KEY("pre"), "llama-bpe"), {KEY("token_type"), GGUF_I32, types, SIZE})));
    CHECK_IDS("ab", plain, A, B);
}

TEST(only_some_pretokenizers_take_a_whole_word) {
    CHECK_OK(load(unchanged));
    CHECK_IDS("ba", plain, B, A);
    CHECK_OK(load(CHANGES(TEXT(KEY("pre"), "llama-bpe"))));
    CHECK_IDS("ba", plain, BA);
}

TEST(sentencepiece_adds_a_space_that_decoding_removes) {
    CHECK_OK(load(CHANGES(SENTENCEPIECE)));
    CHECK_IDS("ab</s> ab\xff", prompt, BOS, SPACE_AB, EOS, SPACE, SPACE_AB, BA);
    strbuf text = {0};
    tokenizer_decode(tok, (token_id[]){BOS, SPACE_AB, EOS, SPACE, SPACE_AB, BA}, 6, false, &text);
    assert_string_equal(text.data, "ab ab\xff");
    strbuf_free(&text);
    CHECK_OK(load(CHANGES(SENTENCEPIECE, FLAG(KEY("add_space_prefix"), false))));
    CHECK_IDS("ab ab", plain, AB, SPACE_AB);
}

TEST(pieces_kinds_and_templates) {
    CHECK_OK(load(unchanged));
    CHECK(slice_is(tokenizer_piece(tok, SPACE_AB, false), " ab"));
    CHECK(slice_is(tokenizer_piece(tok, THINK, false), "<think>"));
    CHECK(slice_is(tokenizer_piece(tok, BOS, true), "<s>"));
    CHECK(tokenizer_piece(tok, BOS, false).size == 0 && tokenizer_piece(tok, UNK, false).size == 0);
    CHECK(tokenizer_piece(tok, SIZE, true).size == 0 && !tokenizer_is_end(tok, NO_TOKEN));
    CHECK(tokenizer_kind(tok, THINK) == TOKEN_USER_DEFINED);
    CHECK(slice_is(tokenizer_chat_template(tok, NULL), "plain"));
    CHECK(slice_is(tokenizer_chat_template(tok, "tool_use"), "tools"));
    CHECK(tokenizer_chat_template(tok, "rag").data == NULL);
}

TEST(end_tokens_come_from_keys_and_an_html_tag_is_not_one) {
    const int32_t types[SIZE] = {2, 3, [EOS] = 4, 4, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    CHECK_OK(load(CHANGES({KEY("token_type"), GGUF_I32, types, SIZE},
                          NUMBER(KEY("eos_token_id"), THINK), NUMBER(KEY("eot_token_id"), UNK))));
    const tokenizer_info *info = tokenizer_describe(tok);
    CHECK(info->end_token_count == 2 && info->end_tokens[0] == UNK && info->end_tokens[1] == THINK);
    CHECK(tokenizer_is_end(tok, UNK) && !tokenizer_is_end(tok, EOS));
}

TEST(a_guess_or_a_loss_gives_a_warning) {
    CHECK_OK(load(CHANGES(WITHOUT(KEY("pre")))));
    CHECK(strstr(warning, KEY("pre")));
    CHECK_OK(load(unchanged));
    CHECK_IDS("ab", plain, AB);
    CHECK(!*warning);
    CHECK_IDS("aéb", plain, A, UNK, UNK, B);
    CHECK(strstr(warning, "2 bytes") && strstr(warning, "0xC3"));
    CHECK_OK(load(CHANGES(SENTENCEPIECE)));
    CHECK_IDS("azb", plain, SPACE, A, UNK, B);
    CHECK(strstr(warning, "1 byte ") && strstr(warning, "0x7A"));
    CHECK_OK(load(CHANGES(NUMBER(KEY("eos_token_id"), UNK))));
    token_list ids = {0};
    CHECK_FAILS(tokenizer_encode(tok, slice_of("az"), plain, &ids, &err), KEEL_ERROR_ARGUMENT,
                "0x7A");
    token_list_free(&ids);
}

/* The message names the key of the first change, and the file once. */
static void check_refused(const change *changes, keel_status status, const char *words) {
    CHECK_FAILS(load(changes), status, words);
    const char *path = strstr(err.cause, "vocab.gguf");
    CHECK_THAT(strstr(err.cause, changes->key) && path && !strstr(path + 1, "vocab.gguf"), "%s",
               err.cause);
}

#define CHECK_DAMAGED(words, ...) check_refused(CHANGES(__VA_ARGS__), KEEL_ERROR_FORMAT, words)

TEST(damaged_vocabularies_are_refused_by_key) {
    const change untyped = WITHOUT(KEY("token_type"));
    CHECK_DAMAGED("", WITHOUT(KEY("model")));
    CHECK_DAMAGED("", NUMBER(KEY("pre"), 1));
    CHECK_DAMAGED("", WITHOUT(KEY("tokens")));
    CHECK_DAMAGED("", {KEY("tokens"), GGUF_I32, (int32_t[]){1, 2}, 2});
    CHECK_DAMAGED("is empty", {KEY("tokens"), GGUF_STRING, "", 0});
    CHECK_DAMAGED("token 1 is empty", {KEY("tokens"), GGUF_STRING, "a||", 2}, untyped);
    CHECK_DAMAGED("twice", {KEY("tokens"), GGUF_STRING, "a|a|", 2}, untyped);
    CHECK_DAMAGED("has 2 items", {KEY("token_type"), GGUF_I32, (int32_t[]){1, 1}, 2});
    CHECK_DAMAGED("", {KEY("token_type"), GGUF_F32, (float[SIZE]){1}, SIZE});
    CHECK_DAMAGED("unknown type 7", {KEY("token_type"), GGUF_I32, (int32_t[SIZE]){7}, SIZE});
    CHECK_DAMAGED("not a byte", {KEY("token_type"), GGUF_I32, (int32_t[SIZE]){6}, SIZE});
    CHECK_DAMAGED("has 2 items", {KEY("scores"), GGUF_F32, (float[]){0, 0}, 2}, SENTENCEPIECE);
    CHECK_DAMAGED("NaN", {KEY("scores"), GGUF_F32, (float[SIZE]){NAN}, SIZE}, SENTENCEPIECE);
    CHECK_DAMAGED("", WITHOUT(KEY("merges")));
    CHECK_DAMAGED("not a pair", {KEY("merges"), GGUF_STRING, "ab|", 1});
    CHECK_DAMAGED("not a pair", {KEY("merges"), GGUF_STRING, "|", 1});
    CHECK_DAMAGED("needs \"z\"", {KEY("merges"), GGUF_STRING, "a z|", 1});
    CHECK_DAMAGED("needs \"aa\"", {KEY("merges"), GGUF_STRING, "a a|", 1});
    CHECK_DAMAGED("", NUMBER(KEY("bos_token_id"), SIZE));
    CHECK_DAMAGED("", NUMBER(KEY("eot_token_id"), -1));
    CHECK_DAMAGED("missing", WITHOUT(KEY("bos_token_id")), FLAG(KEY("add_bos_token"), true));
    CHECK_DAMAGED("missing", WITHOUT(KEY("eos_token_id")), FLAG(KEY("add_eos_token"), true));
    CHECK_DAMAGED("", TEXT(KEY("add_bos_token"), "yes"));
    CHECK_DAMAGED("", NUMBER("tokenizer.chat_template", 1));
    check_refused(CHANGES(TEXT(KEY("model"), "rwkv")), KEEL_ERROR_UNSUPPORTED, "rwkv");
    check_refused(CHANGES(TEXT(KEY("pre"), "gpt-9")), KEEL_ERROR_UNSUPPORTED, "gpt-9");

    char huge[1100];
    snprintf(huge, sizeof huge, "%01025d|", 0);
    check_refused(CHANGES({KEY("tokens"), GGUF_STRING, huge, 1}, TEXT(KEY("model"), "llama"),
                          {KEY("token_type"), GGUF_I32, &(int32_t){TOKEN_CONTROL}, 1}),
                  KEEL_ERROR_LIMIT, "1024 bytes");
}

TEST(bad_arguments_are_refused) {
    CHECK_OK(load(unchanged));
    token_list tokens = {0};
    const byte_range bad[][2] = {{{0, 2}, {1, 2}}, {{0, 0}, {2, 1}}, {{0, 1}, {1, 3}}};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        CHECK_FAILS(tokenizer_encode(tok, slice_of("ab"), with_literals(bad[i], 2), &tokens, &err),
                    KEEL_ERROR_ARGUMENT, "range 1");
    CHECK_FAILS(
        tokenizer_encode(tok, (slice){"", TOKENIZER_MAX_TEXT_SIZE + 1}, plain, &tokens, &err),
        KEEL_ERROR_LIMIT, "1.00 GiB");
}

static void fail_each_allocation(const change *changes, size_t token_count) {
    gguf_file *file = open_changed(changes);
    slice text = slice_of("ab<think>abababababababababababababababababababababab ab");
    bool finished = false;
    for (long nth = 1; !finished; nth++) {
        tokenizer *loaded = NULL;
        token_list tokens = {0};
        mem_fail_nth(nth);
        keel_status status = tokenizer_load(file, &loaded, &err);
        if (status == KEEL_OK) status = tokenizer_encode(loaded, text, prompt, &tokens, &err);
        finished = mem_fail_nth(0);
        /* PCRE2 does without its JIT if that runs out of memory. */
        CHECK(status == KEEL_OK || (status == KEEL_ERROR_MEMORY && !finished));
        CHECK(tokens.count == (status == KEEL_OK ? token_count : 0));
        token_list_free(&tokens);
        tokenizer_free(loaded);
    }
    gguf_close(file);
}

TEST(each_allocation_may_fail) {
    fail_each_allocation(CHANGES(TEXT(KEY("pre"), "llama-bpe")), 26);
    fail_each_allocation(CHANGES(SENTENCEPIECE), 26);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bos_and_eos_are_added_once_and_only_if_asked_for),
        cmocka_unit_test(absent_ids_have_defaults),
        cmocka_unit_test(a_control_token_that_overlaps_a_literal_stays_text),
        cmocka_unit_test(merging_never_builds_a_control_token),
        cmocka_unit_test(only_some_pretokenizers_take_a_whole_word),
        cmocka_unit_test(sentencepiece_adds_a_space_that_decoding_removes),
        cmocka_unit_test(pieces_kinds_and_templates),
        cmocka_unit_test(end_tokens_come_from_keys_and_an_html_tag_is_not_one),
        cmocka_unit_test(a_guess_or_a_loss_gives_a_warning),
        cmocka_unit_test(damaged_vocabularies_are_refused_by_key),
        cmocka_unit_test(bad_arguments_are_refused),
        cmocka_unit_test(each_allocation_may_fail),
    };
    log_set_handler(keep_warning, NULL);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tokenizer_free(tok);
    return failures;
}
