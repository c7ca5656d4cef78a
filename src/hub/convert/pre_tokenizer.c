#include "hub/convert/pre_tokenizer.h"

#include "base/log.h"
#include "hub/convert/pieces.h"

/* A definition has a line for each step that splits the text: its pattern, or its type's name. */
#define WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+\n"
#define DIGIT "\\p{N}\n"
#define DIGITS "\\p{N}+\n"
#define PUNCTUATION "Punctuation\n"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LETTERS CONTRACTION "|" LEAD "\\p{L}+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SYMBOLS "| ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+\n"
#define GPT4 LETTERS "|\\p{N}{1,3}" SYMBOLS "[\\r\\n]*" SPACES

typedef struct {
    const char *name, *definition;
    bool ignores_merges; /* a word that is a token is taken whole */
    const char *token;   /* tells apart names that share a definition */
} known_splitter;

static const known_splitter known_splitters[] = {
    {"default", PUNCTUATION WORDS DIGITS "[0-9][0-9][0-9]\n", false, NULL},
    {"gpt-2", WORDS, false, NULL},
    {"starcoder", DIGIT WORDS, false, "<fim_prefix>"},
    {"smollm", DIGIT WORDS, false, NULL},
    {"qwen2", LETTERS "|\\p{N}" SYMBOLS "[\\r\\n]*" SPACES, false, NULL},
    {"qwen35",
     CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" SPACES,
     false, NULL},
    {"llama-bpe", GPT4, true, "<|begin_of_text|>"},
    {"glm4", GPT4, true, "[gMASK]"},
    {"llama-bpe", GPT4, true, NULL},
    {"dbrx", GPT4, false, NULL},
    {"gpt-4o",
     LEAD UPPER "*" LOWER "+" CONTRACTION "?|" LEAD UPPER "+" LOWER "*" CONTRACTION
                "?|\\p{N}{1,3}" SYMBOLS "[\\r\\n/]*" SPACES,
     true, NULL},
    {"deepseek-v3",
     "\\p{N}{1,3}\n[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+\n"
     "[!\"#$%&'()*+,\\-./"
     ":;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| "
     "?[\\p{P}\\p{S}]+[\\r\\n]*" SPACES,
     false, NULL},
    {"tekken",
     LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}" SYMBOLS "[\\r\\n/]*" SPACES, true,
     NULL},
    {"deepseek-coder",
     "[\\r\\n]\n\\s?\\p{L}+\n\\s?\\p{P}+\n[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+\n" DIGIT,
     false, NULL},
};

static void describe_pattern(slice pattern, strbuf *definition) {
    for (size_t i = 0; i < pattern.size; i++) {
        char byte = pattern.data[i];
        if (byte == '\r' || byte == '\n')
            strbuf_puts(definition, byte == '\r' ? "\\r" : "\\n");
        else
            strbuf_putc(definition, byte);
    }
    strbuf_putc(definition, '\n');
}

/* Some files keep the matches, and drop what lies between them, which for these patterns is
 * nothing. */
static bool isolates_matches(const json_t *step, slice pattern) {
    if (!json_is_true(member(step, "invert"))) return member_is(step, "behavior", "Isolated");
    return member_is(step, "behavior", "Removed") && slice_ends_with(pattern, slice_of("|\\s+"));
}

static void describe_step(const json_t *step, strbuf *definition) {
    slice pattern = text_of(member(member(step, "pattern"), "Regex"));
    if (member_is(step, "type", "ByteLevel")) {
        if (!json_is_false(member(step, "add_prefix_space")))
            strbuf_puts(definition, "ByteLevel with add_prefix_space\n");
        if (!json_is_false(member(step, "use_regex"))) strbuf_puts(definition, WORDS);
    } else if (member_is(step, "type", "Digits")) {
        strbuf_puts(definition, json_is_true(member(step, "individual_digits")) ? DIGIT : DIGITS);
    } else if (member_is(step, "type", "Punctuation") &&
               member_is(step, "behavior", "Contiguous")) {
        strbuf_puts(definition, PUNCTUATION);
    } else if (member_is(step, "type", "Split") && isolates_matches(step, pattern) &&
               pattern.size > 0) {
        describe_pattern(pattern, definition);
    } else {
        strbuf_printf(definition, "%.*s (%.*s) ", SLICE_SHOWN(text_of(member(step, "type"))),
                      SLICE_SHOWN(text_of(member(step, "behavior"))));
        describe_pattern(pattern, definition);
    }
}

static bool has_token(const json_t *tokenizer, const char *token) {
    size_t index;
    json_t *added;
    json_array_foreach(member(tokenizer, "added_tokens"), index, added) {
        if (member_is(added, "content", token)) return true;
    }
    return member(member(member(tokenizer, "model"), "vocab"), token) != NULL;
}

/* Of the names for one definition, that whose token is there, or else that which merges alike. */
static const known_splitter *find_splitter(slice definition, const json_t *tokenizer) {
    bool ignores = json_is_true(member(member(tokenizer, "model"), "ignore_merges"));
    const known_splitter *found = NULL;
    for (size_t i = 0; i < COUNT_OF(known_splitters); i++) {
        const known_splitter *known = &known_splitters[i];
        if (!slice_is(definition, known->definition)) continue;
        if (known->token ? has_token(tokenizer, known->token) : known->ignores_merges == ignores)
            return known;
        if (!known->token) found = known;
    }
    return found;
}

static void check_ignore_merges(settings_reader *reader, const json_t *model,
                                const known_splitter *known) {
    bool ignores = setting_flag(reader, model, "ignore_merges", false);
    if (ignores && !known->ignores_merges)
        settings_unsupported(reader, "ignore_merges is not supported with the %s pre-tokenizer",
                             known->name);
    /* Files saved before the option existed lack it, though their models were trained with it. */
    if (!ignores && known->ignores_merges)
        log_line(LOG_WARNING,
                 "%s lacks ignore_merges, which %s implies: a few words will get other ids than "
                 "in transformers",
                 reader->path, known->name);
}

const char *pre_tokenizer_identify(settings_reader *reader, const json_t *tokenizer) {
    const json_t *stage = member(tokenizer, "pre_tokenizer"), *model = member(tokenizer, "model");
    strbuf definition = {0};
    const json_t *step;
    for (size_t i = 0; (step = stage_step(stage, "pretokenizers", i)); i++)
        describe_step(step, &definition);
    const known_splitter *known = find_splitter(strbuf_slice(&definition), tokenizer);
    if (definition.failed) {
        reader->status = FAIL_MEMORY(reader->err, reader->path);
    } else if (known) {
        check_ignore_merges(reader, model, known);
    } else {
        for (size_t i = 0; i < definition.size; i++)
            if (definition.data[i] == '\n') definition.data[i] = ' ';
        settings_unsupported(reader, "unknown pre-tokenizer, which splits the text by: %.400s",
                             definition.size ? definition.data : "nothing");
    }
    strbuf_free(&definition);
    return known && reader->status == KEEL_OK ? known->name : NULL;
}
