/* Masks, sampling, token references, work and the batcher. tests/program has the languages. */
#include "support/unit.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/random.h"
#include "gguf/writer.h"
#include "runtime/batcher.h"
#include "support/tiny_model.h"
#include "text/grammar/automaton.h"

enum { UNK, BOS, EOS, CALL, THINK, CROSSING, BAD_CROSSING, FIRST_BYTE };
enum { FIRST_WORD = FIRST_BYTE + 256, SIZE = FIRST_WORD + 500, LONGEST_REPLY = 40 };

#define BYTE(c) (FIRST_BYTE + (uint8_t)(c))
#define TOKENS(...) ((token_id[]){__VA_ARGS__, NO_TOKEN})

static keel_error err;
static tokenizer *tok;
static piece_index *pieces;

/* From a random start of the parts, so that each of the index's alphabets gets some. */
static void make_word(rng *random, char *word) {
    static const char *const parts[] = {"a", "b",  "z",  "▁",  "Q",  "7", ",",    ":",       "}",
                                        "é", "日", "\"", "\\", "\n", "😀", "\xe6", "\x97\xa5"};
    uint32_t kinds = 1 + rng_below(random, COUNT_OF(parts));
    for (uint32_t left = 1 + rng_below(random, rng_below(random, 4) ? 4 : 20); left > 0; left--)
        word = stpcpy(word, parts[rng_below(random, kinds)]);
}

static int load_vocabulary(void **state __attribute__((unused))) {
    static char texts[SIZE][96] = {"<unk>", "<s>", "</s>", "<|tool|>", "<think>", ">ab", ">az"};
    int32_t kinds[SIZE] = {TOKEN_UNKNOWN, TOKEN_CONTROL, TOKEN_CONTROL, TOKEN_CONTROL,
                           TOKEN_USER_DEFINED};
    slice tokens[SIZE];
    rng random = {1};
    for (int id = 0; id < SIZE; id++) {
        bool is_byte = id >= FIRST_BYTE && id < FIRST_WORD;
        if (is_byte) snprintf(texts[id], sizeof texts[id], "<0x%02X>", id - FIRST_BYTE);
        for (int other = id; id >= FIRST_WORD && other-- > 0;) {
            if (texts[id][0] && strcmp(texts[id], texts[other]) != 0) continue;
            make_word(&random, texts[id]);
            other = id;
        }
        if (id >= CROSSING) kinds[id] = is_byte ? TOKEN_BYTE : TOKEN_NORMAL;
        tokens[id] = slice_of(texts[id]);
    }
    test_path path = scratch_path("vocab.gguf");
    gguf_writer *writer;
    gguf_file *file;
    CHECK_OK(gguf_writer_create(path.text, &writer, &err));
    gguf_add_string(writer, "tokenizer.ggml.model", slice_of("llama"));
    gguf_add_array(writer, "tokenizer.ggml.tokens", GGUF_STRING, tokens, SIZE);
    gguf_add_array(writer, "tokenizer.ggml.token_type", GGUF_I32, kinds, SIZE);
    CHECK_OK(gguf_writer_commit(writer, &err));
    CHECK_OK(gguf_open(path.text, &file, &err));
    CHECK_OK(tokenizer_load(file, &tok, &err));
    gguf_close(file);
    return piece_index_create(tok, &pieces, &err);
}

static int free_vocabulary(void **state __attribute__((unused))) {
    piece_index_free(pieces);
    tokenizer_free(tok);
    return 0;
}

typedef struct {
    grammar *rules;
    grammar_matcher *matcher;
} subject;

/* `source` is a schema if it starts with a brace. */
static keel_status try_open(const char *source, matcher_options options, subject *s) {
    json_t *schema = source[0] == '{' ? json_loads(source, 0, NULL) : NULL;
    keel_status status = schema ? grammar_from_schema(schema, &s->rules, &err)
                                : grammar_compile(slice_of(source), tok, &s->rules, &err);
    json_decref(schema);
    TRY(status);
    return grammar_matcher_create(s->rules, pieces, options, &s->matcher, &err);
}

static subject open_subject(const char *source, matcher_options options) {
    subject s = {0};
    CHECK_OK(try_open(source, options, &s));
    return s;
}

static void close_subject(subject s) {
    grammar_matcher_free(s.matcher);
    grammar_free(s.rules);
}

static token_mask mask_of(subject s) {
    token_mask mask;
    CHECK_OK(grammar_matcher_mask(s.matcher, &mask, &err));
    return mask;
}

/* By accepting the tokens one by one, with no mask. */
static bool takes(subject s, const token_id *tokens) {
    grammar_matcher_reset(s.matcher);
    for (; *tokens != NO_TOKEN; tokens++) grammar_matcher_accept(s.matcher, *tokens);
    return grammar_matcher_status(s.matcher, &err) == KEEL_OK;
}

static const char rich_schema[] =
    "{\"required\": [\"a\", \"b\"], \"additionalProperties\": {\"$ref\": \"#/$defs/n\"},"
    " \"$defs\": {\"n\": {\"oneOf\": [{\"type\": \"number\", \"minimum\": 0.5}, {\"enum\": "
    "[\"x\"]},"
    " {\"type\": \"array\", \"items\": {\"$ref\": \"#\"}}]}}, \"properties\": {\"a\":"
    " {\"maxLength\": 19}, \"b\": {\"pattern\": \"^[a-z\\\\s]+$\", \"maxLength\": 9}}}";

static void check_masks(const char *source, matcher_options options) {
    subject s = open_subject(source, options), naive = open_subject(source, options);
    rng random = {7};
    token_id reply[LONGEST_REPLY + 2];
    for (size_t step = 0, count = 0; step < 60; step++) {
        token_mask mask = mask_of(s);
        reply[count + 1] = NO_TOKEN;
        for (token_id id = 0; id < SIZE + MASK_WORD_BITS; id++) {
            reply[count] = id;
            CHECK_THAT(mask_has(mask, id) == takes(naive, reply), "%s: token %d", source, id);
        }
        do reply[count] = (token_id)rng_below(&random, SIZE);
        while (!mask_has(mask, reply[count]));
        grammar_matcher_accept(s.matcher, reply[count]);
        if (reply[count++] != EOS && count < LONGEST_REPLY) continue;
        grammar_matcher_reset(s.matcher);
        count = 0;
    }
    close_subject(s);
    close_subject(naive);
}

TEST(a_mask_has_the_tokens_that_are_taken_one_by_one) {
    static const char *const sources[] = {
        rich_schema,
        "{\"type\": \"string\"}",
        "{\"minLength\": 18, \"maxLength\": 22}",
        "root ::= [a-zA-Z ]{0,17} [^a]{0,3}",
        "root ::= .{3} | \"a\" .{9} | [^é]{5,30}",
        "root ::= .* \"a\" .{7}",
        "{\"uniqueItems\": true, \"minItems\": 9, \"items\": {\"pattern\": \"^[ab]*$\"}}",
        "root ::= (<think> | !<[9]> \"a\" | <|tool|> !<think> | \"b\" (!<s> | !<think>))+",
    };
    for (size_t i = 0; i < COUNT_OF(sources); i++) check_masks(sources[i], (matcher_options){0});
}

/* The same seed gives each token the same noise, so equal distributions give equal picks. */
static void check_sampling(subject s, sampler_options options) {
    token_id banned[SIZE];
    options.banned = banned;
    sampler *matching, *banning;
    CHECK_OK(sampler_create(&options, SIZE, &matching, &err));
    token_mask mask = mask_of(s);
    for (token_id id = 0; id < SIZE; id++)
        if (!mask_has(mask, id)) banned[options.banned_count++] = id;
    CHECK_OK(sampler_create(&options, SIZE, &banning, &err));
    rng random = {3};
    for (int draw = 0; draw < 100; draw++) {
        float logits[SIZE];
        for (token_id id = 0; id < SIZE; id++)
            logits[id] = 6 * (float)rng_unit(&random) + (draw % 2 && !mask_has(mask, id) ? 99 : 0);
        token_id got, wanted;
        CHECK_OK(sampler_sample_matching(matching, s.matcher, logits, &got, &err));
        CHECK_OK(sampler_sample(banning, logits, &wanted, &err));
        CHECK(got == wanted);
        sampler_accept(matching, got);
        sampler_accept(banning, got);
    }
    sampler_free(matching);
    sampler_free(banning);
}

TEST(sampling_is_the_same_as_banning_first) {
    static const char *const sources[] = {"root ::= [^a]*", "root ::= [0-9]"};
    for (int i = 0; i < 32; i++) {
        subject s = open_subject(sources[i & 1], (matcher_options){0});
        sampler_options options = sampler_defaults();
        options.temperature = i & 2 ? 1.5f : 0;
        options.top_k = i & 4 ? 40 : 0;
        options.top_p = i & 8 ? 0.7f : 1;
        options.min_p = i & 16 ? 0.2f : 0;
        options.repeat_penalty = 1.2f;
        options.biases = (logit_bias[]){{BYTE('a'), 50}, {BYTE('1'), 1}};
        options.bias_count = 2;
        check_sampling(s, options);
        close_subject(s);
    }
}

TEST(only_valid_utf8_is_taken_and_the_end_comes_after_it) {
    subject s = open_subject("root ::= .*", (matcher_options){0});
    CHECK(takes(s, TOKENS(BYTE(0xc3), BYTE(0xa9), EOS)) && !takes(s, TOKENS(BYTE(0xc3), EOS)));
    CHECK(!takes(s, TOKENS(BYTE(0xa9))) && !takes(s, TOKENS(BYTE(0xc0))));
    CHECK(!takes(s, TOKENS(BYTE(0xed), BYTE(0xa0))) && !takes(s, TOKENS(BYTE(0xf4), BYTE(0x90))));
    CHECK(takes(s, TOKENS(THINK)) && !takes(s, TOKENS(CALL)));
    close_subject(s);
}

TEST(a_reference_matches_a_whole_token) {
    subject s = open_subject("root ::= <|tool|> !<think>* <[4]> \"a\" </s>", (matcher_options){0});
    CHECK(takes(s, TOKENS(CALL, BOS, CROSSING, THINK, BYTE('a'), EOS)));
    CHECK(!takes(s, TOKENS(BYTE('<'))) && !takes(s, TOKENS(CALL, THINK, THINK)));
    CHECK(!takes(s, TOKENS(CALL, EOS)) && !takes(s, TOKENS(CALL, THINK, EOS)));
    close_subject(s);
}

static subject open_after(const char *mark, const char *source) {
    subject s = {0};
    CHECK_OK(grammar_compile_after(slice_of(mark), slice_of(source), tok, &s.rules, &err));
    CHECK_OK(grammar_matcher_create(s.rules, pieces, (matcher_options){0}, &s.matcher, &err));
    return s;
}

TEST(a_grammar_waits_for_its_mark) {
    subject s = open_after("<<>", "root ::= \"ab\"");
    CHECK(takes(s, TOKENS(BAD_CROSSING, BOS, BYTE(0xff))) && !takes(s, TOKENS(BYTE('z'), EOS)));
    CHECK(takes(s, TOKENS(BYTE('<'), BYTE('<'), BYTE('<'), CROSSING, EOS)));
    CHECK(!takes(s, TOKENS(BYTE('<'), BYTE('<'), BAD_CROSSING)));
    close_subject(s);
    s = open_after("<|tool|>", "root ::= \"z\"");
    CHECK(mask_has(mask_of(s), CALL) && !mask_has(mask_of(s), EOS));
    CHECK(takes(s, TOKENS(THINK, CALL, BYTE('z'), EOS)) && !takes(s, TOKENS(CALL, BYTE('a'))));
    close_subject(s);
}

TEST(a_reset_goes_back_to_the_end_of_the_prefix) {
    const char *schema = "{\"uniqueItems\": true}";
    subject s = open_subject(schema, (matcher_options){slice_of("[1, ")});
    for (int round = 0; round < 2; round++) {
        CHECK(takes(s, TOKENS(BYTE('2'), BYTE(']'), EOS)));
        CHECK(!takes(s, TOKENS(BYTE('1'), BYTE(']'))) && !takes(s, TOKENS(BYTE(']'))));
    }
    close_subject(s);
    s = (subject){0};
    CHECK_FAILS(try_open(schema, (matcher_options){slice_of("[1, 1, ")}, &s), KEEL_ERROR_ARGUMENT,
                "does not allow the start");
    close_subject(s);
}

/* The mean of the steps that it takes to read a byte of `unit`, and to learn all the other moves.
 */
static size_t steps_for_a_byte(const char *source, const char *unit, size_t rounds) {
    subject s = open_subject(source, (matcher_options){0});
    automaton a = {.status = KEEL_OK};
    set_id state = automaton_open(&a, s.rules);
    if (source[0] == '{') state = automaton_move(&a, state, '"');
    size_t steps = 0, size = strlen(unit);
    for (size_t i = 0; i < rounds * size; i++) {
        a.work = 0;
        for (int byte = 0; byte < 256; byte++) automaton_move(&a, state, (uint8_t)byte);
        state = automaton_move(&a, state, (uint8_t)unit[i % size]);
        CHECK_THAT(state != DEAD, "%s: byte %zu", source, i);
        steps += a.work;
        if (automaton_is_crowded(&a)) automaton_collect(&a, &state);
    }
    automaton_close(&a);
    close_subject(s);
    return steps / (rounds * size);
}

#define PATTERN(text) "{\"pattern\": \"" text "\"}"

TEST(an_ambiguous_repeat_takes_few_steps_however_long_the_text) {
    static const char *const sources[] = {
        PATTERN("^(\\\\S+\\\\s*){1,500}$"),
        PATTERN("^(\\\\S+\\\\s*){400,100000}$"),
        PATTERN("^(\\\\w*\\\\s*){5000}$"),
        PATTERN("^(\\\\w{1,20} ?){1,500}$"),
        PATTERN("^((\\\\w+ ?){1,50}\\\\.?){1,50}$"),
        PATTERN("^(.{1,100}){1,100}$"),
        PATTERN("(\\\\w+\\\\s?){300}"),
        "root ::= (word \" \"?){1,500}\nword ::= letter+\nletter ::= [a-z]",
        "root ::= (((([a-z ]{1,9}){1,9}){1,9}){1,9})",
        "root ::= word root?\nword ::= [a-z]+ \" \"*",
    };
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        size_t steps = steps_for_a_byte(sources[i], "some words ", 150);
        CHECK_THAT(steps < 2000, "%s takes %zu steps", sources[i], steps);
    }
}

TEST(a_hundred_properties_take_few_steps_in_any_order) {
    json_t *properties = json_object(), *value = json_object();
    for (int i = 0; i < 100; i++) {
        char name[16];
        snprintf(name, sizeof name, "key%d", i);
        json_object_set_new(properties, name, json_pack("{ss}", "type", "integer"));
        snprintf(name, sizeof name, "key%d", i * 37 % 100);
        json_object_set_new(value, name, json_integer(i));
    }
    json_t *schema = json_pack("{sosb}", "properties", properties, "additionalProperties", true);
    char *source = json_dumps(schema, 0), *text = json_dumps(value, 0);
    subject s = open_subject(source, (matcher_options){0});
    automaton a = {.status = KEEL_OK};
    CHECK(
        automaton_is_complete(&a, automaton_read(&a, automaton_open(&a, s.rules), slice_of(text))));
    CHECK_THAT(a.work < 200 * strlen(text), "%zu steps", a.work);
    automaton_close(&a);
    close_subject(s);
    free(source);
    free(text);
    json_decref(schema);
    json_decref(value);
}

TEST(masks_stay_right_when_old_states_are_dropped) {
    enum { LENGTH = 1500 };
    subject s = open_subject("root ::= \"(\" root \")\" | [^()]{1500}", (matcher_options){0});
    CHECK(takes(s, TOKENS(BYTE('('), BYTE('('))));
    for (int i = 0; i < LENGTH + 2; i++) {
        token_mask mask = mask_of(s);
        CHECK(mask_has(mask, CROSSING) == (i + 3 <= LENGTH) && !mask_has(mask, EOS));
        CHECK(mask_has(mask, BYTE(')')) == (i >= LENGTH));
        grammar_matcher_accept(s.matcher, BYTE(i < LENGTH ? 'a' : ')'));
    }
    CHECK(mask_has(mask_of(s), EOS) && takes(s, TOKENS(BYTE('('))));
    close_subject(s);
}

static keel_status use_once(const char *source, const char *reply, subject *s) {
    piece_index *spare = NULL;
    TRY(piece_index_create(tok, &spare, &err));
    piece_index_free(spare);
    TRY(try_open(source, (matcher_options){{reply++, 1}}, s));
    for (token_mask mask; *reply; reply++) {
        TRY(grammar_matcher_mask(s->matcher, &mask, &err));
        CHECK(mask_has(mask, BYTE(*reply)));
        grammar_matcher_accept(s->matcher, BYTE(*reply));
    }
    TRY(grammar_matcher_status(s->matcher, &err));
    CHECK(grammar_matcher_is_complete(s->matcher));
    return KEEL_OK;
}

TEST(every_allocation_may_fail) {
    const char *cases[][2] = {
        {rich_schema, "{\"a\":\"\",\"b\":\"b\",\"c\":1}"},
        {"{\"uniqueItems\": true, \"items\": {\"pattern\": \"(?=a).b|c\"}}", "[\"ab\",\"c\"]"},
        {"root ::= <think> | x{2,600}\nx ::= [^b] \"b\"?", "aba"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (long nth = 1;; nth++) {
            subject s = {0};
            mem_fail_nth(nth);
            keel_status status = use_once(cases[i][0], cases[i][1], &s);
            bool unreached = mem_fail_nth(0);
            close_subject(s);
            CHECK_THAT(status == (unreached ? KEEL_OK : KEEL_ERROR_MEMORY), "%ld: %s", nth,
                       err.cause);
            if (unreached) break;
        }
    }
}

TEST(a_stuck_grammar_ends_only_its_own_request) {
    tiny_model tiny = tiny_open(TINY_DENSE, NULL);
    tiny_start(&tiny, tiny_options(128, 16, 2));
    batcher *b;
    sampler *chooser;
    sampler_options options = sampler_defaults();
    CHECK_OK(batcher_create(tiny.e, &b, &err));
    CHECK_OK(sampler_create(&options, TINY_VOCAB, &chooser, &err));
    /* The model's few tokens end before the letters. */
    const matcher_options plain = {0};
    subject s[] = {open_subject("root ::= \"!z\"", plain), open_subject("root ::= \"!#$\"", plain)};
    const token_id wanted[][4] = {{BYTE('!'), NO_TOKEN}, {BYTE('!'), BYTE('#'), BYTE('$'), EOS}};
    request_id ids[2];
    for (size_t i = 0; i < 2; i++) {
        grammar_matcher_accept(s[i].matcher, BOS);
        generation_request request = {.prompt = TOKENS(BOS),
                                      .prompt_count = 1,
                                      .chooser = chooser,
                                      .max_tokens = 9,
                                      .end_tokens = tokenizer_describe(tok)->end_tokens,
                                      .end_token_count = 1,
                                      .matcher = s[i].matcher};
        CHECK_OK(batcher_submit(b, &request, &ids[i], &err));
    }
    finish_reason finishes[2] = {0};
    for (size_t step = 0, count; step < 4; step++) {
        const token_event *events;
        CHECK_OK(batcher_step(b, &events, &count, &err));
        for (const token_event *event = events; event < events + count; event++) {
            CHECK(event->token == wanted[event->request == ids[1]][step]);
            finishes[event->request == ids[1]] = event->finish;
        }
    }
    CHECK(finishes[0] == FINISH_GRAMMAR_FAILED && finishes[1] == FINISH_END_TOKEN);
    CHECK_FAILS(grammar_matcher_status(s[0].matcher, &err), KEEL_ERROR_ARGUMENT, "has no token");
    batcher_free(b);
    sampler_free(chooser);
    for (size_t i = 0; i < 2; i++) close_subject(s[i]);
    tiny_close(&tiny);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mask_has_the_tokens_that_are_taken_one_by_one),
        cmocka_unit_test(sampling_is_the_same_as_banning_first),
        cmocka_unit_test(only_valid_utf8_is_taken_and_the_end_comes_after_it),
        cmocka_unit_test(a_reference_matches_a_whole_token),
        cmocka_unit_test(a_grammar_waits_for_its_mark),
        cmocka_unit_test(a_reset_goes_back_to_the_end_of_the_prefix),
        cmocka_unit_test(an_ambiguous_repeat_takes_few_steps_however_long_the_text),
        cmocka_unit_test(a_hundred_properties_take_few_steps_in_any_order),
        cmocka_unit_test(masks_stay_right_when_old_states_are_dropped),
        cmocka_unit_test(every_allocation_may_fail),
        cmocka_unit_test(a_stuck_grammar_ends_only_its_own_request),
    };
    return cmocka_run_group_tests(tests, load_vocabulary, free_vocabulary);
}
