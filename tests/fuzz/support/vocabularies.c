#include <stdio.h>

#include "fuzz/support/fuzz.h"
#include "text/tokenize/vocab.h"

enum { MOST_ITEMS = 512 };

typedef struct {
    slice tokens[MOST_ITEMS], merges[MOST_ITEMS];
    int32_t types[MOST_ITEMS];
    float scores[MOST_ITEMS];
    size_t token_count, merge_count;
} lists;

static void add_token(lists *all, slice text, int32_t type) {
    if (all->token_count == MOST_ITEMS) return;
    all->tokens[all->token_count] = text;
    all->types[all->token_count] = type;
    all->scores[all->token_count] = (float)(all->token_count % 7) - 3;
    all->token_count++;
}

static void add_bytes(lists *all, bool is_sentencepiece) {
    static char spellings[2][256][8];
    for (int byte = 0; byte < 256; byte++) {
        char *text = spellings[is_sentencepiece][byte];
        if (!text[0] && is_sentencepiece) {
            snprintf(text, sizeof spellings[0][0], "<0x%02X>", byte);
        } else if (!text[0]) {
            strbuf spelling = {0};
            spell_byte_level((slice){&(char){(char)byte}, 1}, &spelling);
            memcpy(text, strbuf_string(&spelling), spelling.size);
            strbuf_free(&spelling);
        }
        add_token(all, slice_of(text), is_sentencepiece ? TOKEN_BYTE : TOKEN_NORMAL);
    }
}

static void add_key(gguf_writer *writer, slice line) {
    uint8_t value = take_byte(&line);
    char key[64];
    snprintf(key, sizeof key, TOKENIZER_KEY("%.*s"), (int)MIN(line.size, 40), line.data);
    if (strstr(key, "_id"))
        gguf_add_u32(writer, key, value);
    else
        gguf_add_bool(writer, key, value & 1);
}

tokenizer *tokenizer_of_lines(slice lines) {
    static lists all;
    all.token_count = all.merge_count = 0;
    slice name = take_until(&lines, "\n");
    bool has_bytes = !slice_starts_with(name, slice_of("!"));
    if (!has_bytes) take_byte(&name);
    bool is_sentencepiece = slice_is(name, "llama");
    if (has_bytes) add_bytes(&all, is_sentencepiece);
    gguf_writer *writer;
    MUST_PASS(gguf_writer_create("vocabulary.gguf", &writer, &last_error));
    while (lines.size) {
        slice line = take_until(&lines, "\n");
        uint8_t kind = take_byte(&line);
        if (kind == 'k')
            add_key(writer, line);
        else if (kind != 'm')
            add_token(&all, line, kind % 8);
        else if (all.merge_count < MOST_ITEMS)
            all.merges[all.merge_count++] = line;
    }
    gguf_add_string(writer, TOKENIZER_KEY("model"), is_sentencepiece ? name : slice_of("gpt2"));
    gguf_add_string(writer, TOKENIZER_KEY("pre"), name);
    gguf_add_array(writer, TOKENIZER_KEY("tokens"), GGUF_STRING, all.tokens, all.token_count);
    gguf_add_array(writer, TOKENIZER_KEY("token_type"), GGUF_I32, all.types, all.token_count);
    gguf_add_array(writer, TOKENIZER_KEY("scores"), GGUF_F32, all.scores, all.token_count);
    gguf_add_array(writer, TOKENIZER_KEY("merges"), GGUF_STRING, all.merges, all.merge_count);
    if (gguf_writer_commit(writer, &last_error) != KEEL_OK) return NULL; /* a key came twice */
    gguf_file *file;
    tokenizer *tok = NULL;
    MUST_PASS(gguf_open("vocabulary.gguf", &file, &last_error));
    passed(tokenizer_load(file, &tok, &last_error));
    gguf_close(file);
    return tok;
}

const tokenizer *chat_tokenizer(void) {
    static tokenizer *tok;
    if (!tok)
        tok = tokenizer_of_lines(slice_of(
            "qwen2\n3<|im_start|>\n3<|im_end|>\n3[TOOL_CALLS]\n3[ARGS]\n3[CALL_ID]\n"
            "3<|python_tag|>\n4<think>\n4</think>\n4<tool_call>\n4</tool_call>\n"
            "4<|\"|>\n4<|tool_call>\n3<tool_call|>\n3<|tool_call_start|>\n3<|tool_call_end|>\n"
            "3<｜tool▁sep｜>\n3<｜tool▁calls▁begin｜>\n3[THINK]\n3<arg_key>\n3<|message|>\n"
            "1ab\nma b\n1Ã©\nmÃ ©\n1ðŁ\n1©a\n1\":\n1\",\"\n1\"}\n1}}\n1Ġ\"\n1true\n1null\n"
            "100\n1-1\n1\\n\n1</\n1>Ċ\n1ĊĊ\n1name\n1hello\n"));
    MUST(tok);
    return tok;
}

static void check_encoding(const tokenizer *tok, slice text, encode_options options,
                           bool is_lossless) {
    token_list tokens = {0};
    /* A vocabulary that lacks some bytes marks them, with <unk> if need be, or else refuses. */
    MUST(passed(tokenizer_encode(tok, text, options, &tokens, &last_error)) || !is_lossless);
    bool may_control = options.add_special || (options.parse_control && !options.literal_count);
    for (size_t i = 0; i < tokens.count; i++) {
        token_kind kind = tokenizer_kind(tok, tokens.ids[i]);
        MUST(tokens.ids[i] >= 0 && (size_t)tokens.ids[i] < tokenizer_describe(tok)->vocab_size);
        MUST(may_control || !kind_is_control(kind) || (kind == TOKEN_UNKNOWN && !is_lossless));
    }
    strbuf decoded = {0};
    tokenizer_decode(tok, tokens.ids, tokens.count, true, &decoded);
    MUST(!is_lossless || options.add_special || slice_equal(strbuf_slice(&decoded), text));
    strbuf_free(&decoded);
    token_list_free(&tokens);
}

void check_tokenizer(const tokenizer *tok, slice text, bool is_lossless) {
    byte_range all = {0, text.size};
    const encode_options choices[] = {
        {.parse_control = true},
        {.parse_control = true, .literals = &all, .literal_count = 1},
        {.add_special = true},
    };
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        check_encoding(tok, text, choices[i], is_lossless);
}
