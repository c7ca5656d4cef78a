/* Published vocabularies, from the shared folder. */
#include "support/unit.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "os/file.h"
#include "text/tokenizer.h"

static const char *const names[] = {"gpt-2", "llama-spm", "starcoder", "deepseek-coder"};

/* The first two have a token for every byte. */
enum { COMPLETE_COUNT = 2 };

static keel_error err;

static test_path path_of(const char *name, const char *suffix) {
    char relative[100];
    snprintf(relative, sizeof relative, "vocab/ggml-vocab-%s.gguf%s", name, suffix);
    return shared_path(relative);
}

static tokenizer *load(const char *name) {
    gguf_file *file;
    tokenizer *tok;
    CHECK_OK(gguf_open(path_of(name, "").text, &file, &err));
    CHECK_OK(tokenizer_load(file, &tok, &err));
    gguf_close(file);
    return tok;
}

/* Encodes, and checks that decoding gives the text back. */
static token_list round_trip(const tokenizer *tok, slice text, bool parse_control) {
    token_list tokens = {0};
    strbuf decoded = {0};
    CHECK_OK(tokenizer_encode(tok, text, (encode_options){.parse_control = parse_control}, &tokens,
                              &err));
    tokenizer_decode(tok, tokens.ids, tokens.count, true, &decoded);
    CHECK_THAT(slice_equal(strbuf_slice(&decoded), text), "\"%.*s\" came back as \"%.200s\"",
               SLICE_SHOWN(text), strbuf_string(&decoded));
    strbuf_free(&decoded);
    return tokens;
}

TEST(each_file_gives_its_expected_ids) {
    const char *separator = "\n__ggml_vocab_test__\n";
    for (size_t n = 0; n < COUNT_OF(names); n++) {
        tokenizer *tok = load(names[n]);
        strbuf texts = {0}, lines = {0};
        CHECK_OK(file_read(path_of(names[n], ".inp").text, MIB, &texts, &err));
        CHECK_OK(file_read(path_of(names[n], ".out").text, MIB, &lines, &err));
        char *line = lines.data;
        for (char *text = texts.data, *end; (end = strstr(text, separator));
             text = end + strlen(separator)) {
            token_list tokens = round_trip(tok, (slice){text, (size_t)(end - text)}, false);
            for (size_t i = 0; i < tokens.count; i++)
                CHECK_THAT(*line == ' ' && strtol(line, &line, 10) == tokens.ids[i],
                           "%s: token %zu of \"%.*s\"", names[n], i, (int)(end - text), text);
            CHECK(*line++ == '\n');
            token_list_free(&tokens);
        }
        CHECK(lines.size > 0 && *line == '\0');
        strbuf_free(&texts);
        strbuf_free(&lines);
        tokenizer_free(tok);
    }
}

TEST(any_bytes_round_trip) {
    const char *parts[] = {" ", " the", "é", "🦙", "\xf0\x9f", "<s>", "<|endoftext|>", "<0x41>"};
    rng random = {1};
    for (size_t n = 0; n < COMPLETE_COUNT; n++) {
        tokenizer *tok = load(names[n]);
        for (int round = 0; round < 3000; round++) {
            strbuf text = {0};
            for (int i = 0; i < round % 30; i++) {
                if (rng_below(&random, 2))
                    strbuf_putc(&text, (char)rng_below(&random, 256));
                else
                    strbuf_puts(&text, parts[rng_below(&random, COUNT_OF(parts))]);
            }
            token_list tokens = round_trip(tok, strbuf_slice(&text), round % 7 < 3);
            token_list_free(&tokens);
            strbuf_free(&text);
        }
        tokenizer_free(tok);
    }
}

TEST(a_megabyte_of_one_thing_round_trips) {
    const char *units[] = {"the", " ", "\n", "0", "\xff", "<s><|endoftext|>a", "<|endoftext"};
    for (size_t n = 0; n < COMPLETE_COUNT; n++) {
        tokenizer *tok = load(names[n]);
        for (size_t i = 0; i < COUNT_OF(units); i++) {
            strbuf text = {0};
            while (text.size < MIB) strbuf_puts(&text, units[i]);
            token_list tokens = round_trip(tok, strbuf_slice(&text), true);
            token_list_free(&tokens);
            strbuf_free(&text);
        }
        tokenizer_free(tok);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_file_gives_its_expected_ids),
        cmocka_unit_test(any_bytes_round_trip),
        cmocka_unit_test(a_megabyte_of_one_thing_round_trips),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
