#include "music/minimax/prompt.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/alloc.h"
#include "base/log.h"
#include "music/vocabulary.h"

enum {
    IM_START = 151644,
    IM_END = 151645,
    FILLER = 151654,
    AUDIO_START = 151669,
    CAPTION_START = 151671,
    CAPTION_END = 151672,
    LYRICS_START = 151673,
    LYRICS_END = 151674,
};

/* No text that is longer comes to MAX_PROMPT_TOKENS, short of one built for the purpose. */
enum { MAX_TEXT_BYTES = 64 << 10, DEEPEST_NESTING = 16 };

/* White space as Python has it; and the part of that which does not end a line. */
#define WHITE "\\t-\\r\\x1c-\\x1f\\x85\\p{Z}"
#define SPACE "[" WHITE "]"
#define GAP "[\\t\\x1f\\p{Zs}]"
#define LEADING_TAGS "^[ \\t]*+((?:[ \\t]*\\[[^\\]\\n]+\\])++)"

typedef struct {
    const char *pattern, *replacement;
    bool nests;          /* so it is applied until nothing matches */
    const char *warning; /* if it matches */
} rewrite;

static const rewrite caption_rules[] = {
    /* <|key C minor|> becomes "key is C minor". */
    {.pattern =
         "<\\|" SPACE "*+([^|" WHITE "]*+)(?:" SPACE "++([^|]*[^|" WHITE "]))?" SPACE "*\\|>",
     .replacement = "$1${2:+ is $2:}"},
    {.pattern = "\\r\\n?|[\\x0b\\f\\x1c-\\x1e\\x85\\x{2028}\\x{2029}]", .replacement = "\n"},
    {.pattern = "\\n\\z", .replacement = ""},
    /* Markdown's headings, list marks, bold, italics and rules */
    {.pattern = "^" GAP "{0,3}#{1,6}" GAP "+", .replacement = ""},
    {.pattern = "^" GAP "*[*+-]" GAP "+", .replacement = ""},
    {.pattern = "^" GAP "*\\*" GAP "+", .replacement = ""},
    {.pattern = "\\*\\*([^*\\n]+)\\*\\*", .replacement = "$1", .nests = true},
    {.pattern = "(?<!\\*)\\*([^*\\n]+)\\*(?!\\*)", .replacement = "$1"},
    {.pattern = "(?<!" GAP ")" GAP "++$", .replacement = ""},
    {.pattern = "\\n{3,}", .replacement = "\n\n"}, /* or the next would take quadratic time */
    {.pattern = "^" SPACE "*+[-*_]{3,}+" SPACE "*$", .replacement = ""},
    {.pattern = "• ", .replacement = ""},
    {.pattern = " {4}", .replacement = ""},
    {.pattern = "\\n{2,}", .replacement = "\n"},
    {0},
};

static const rewrite lyrics_rules[] = {
    {.pattern = "\\r\\n?", .replacement = "\n"},
    {.pattern = LEADING_TAGS "[ \\t]*+.+",
     .replacement = "$1",
     .warning = "words that follow a [tag] on its line are not sung: start a new line after it"},
    {.pattern = LEADING_TAGS "[ \\t]*", .replacement = "$1"},
    {.pattern = "\\] ", .replacement = "]\n"},
    {.pattern = " \\[", .replacement = "\n["},
    {.pattern = " \\^ ", .replacement = "\n"},
    {.pattern = "\\[[^\\]]+\\]", .replacement = "\\L$0"},
    {.pattern = "\\A", .replacement = "[start]\n"},
    {0},
};

/* Returns the number of matches, or a negative code of PCRE2's. */
static int substitute(const pcre2_code *code, const char *replacement, strbuf *text) {
    /* No rule grows a text by more than this. */
    PCRE2_SIZE size = 2 * text->size + strlen(replacement) + 1;
    PCRE2_UCHAR *result = mem_alloc(size, 1);
    if (!result) return PCRE2_ERROR_NOMEMORY;
    int count = pcre2_substitute(code, (PCRE2_SPTR)strbuf_string(text), text->size, 0,
                                 PCRE2_SUBSTITUTE_GLOBAL | PCRE2_SUBSTITUTE_EXTENDED, NULL, NULL,
                                 (PCRE2_SPTR)replacement, PCRE2_ZERO_TERMINATED, result, &size);
    if (count > 0) {
        strbuf_truncate(text, 0);
        strbuf_append(text, result, size);
    }
    mem_free(result);
    return text->failed ? PCRE2_ERROR_NOMEMORY : count;
}

static keel_status apply(const rewrite *rule, const char *what, strbuf *text, keel_error *err) {
    int result;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)rule->pattern, PCRE2_ZERO_TERMINATED,
                                     PCRE2_UTF | PCRE2_MULTILINE, &result, &offset, NULL);
    if (!code) return FAIL_MEMORY(err, what);
    int passes = rule->nests ? DEEPEST_NESTING : 1;
    do result = substitute(code, rule->replacement, text);
    while (result > 0 && --passes);
    pcre2_code_free(code);
    if (result == PCRE2_ERROR_NOMEMORY) return FAIL_MEMORY(err, what);
    if (result < 0)
        return FAIL(err, KEEL_ERROR_LIMIT, "write it more plainly",
                    "cannot clean %s: PCRE2 gave the error %d", what, result);
    if (result && rule->warning) log_line(LOG_WARNING, "%s", rule->warning);
    return KEEL_OK;
}

static keel_status clean(const rewrite *rules, const char *what, slice text, strbuf *cleaned,
                         keel_error *err) {
    if (text.size > MAX_TEXT_BYTES)
        return FAIL(err, KEEL_ERROR_LIMIT, "shorten the text",
                    "there are %zu bytes in %s, and the limit is %d", text.size, what,
                    MAX_TEXT_BYTES);
    strbuf_append(cleaned, text.data, text.size);
    for (; rules->pattern; rules++) TRY(apply(rules, what, cleaned, err));
    return KEEL_OK;
}

keel_status clean_caption(slice caption, strbuf *cleaned, keel_error *err) {
    return clean(caption_rules, "the caption", caption, cleaned, err);
}

keel_status clean_lyrics(slice lyrics, strbuf *cleaned, keel_error *err) {
    return clean(lyrics_rules, "the lyrics", lyrics, cleaned, err);
}

static keel_status add_marks(token_list *tokens, const token_id *marks, keel_error *err) {
    for (; *marks; marks++)
        if (!token_list_append(tokens, marks, 1)) return FAIL_MEMORY(err, "the prompt");
    return KEEL_OK;
}

static keel_status assemble(const tokenizer *tok, slice caption, slice lyrics, token_list *tokens,
                            keel_error *err) {
    TRY(add_marks(tokens, (token_id[]){IM_START, CAPTION_START, 0}, err));
    TRY(vocabulary_encode(tok, caption, tokens, err));
    TRY(add_marks(tokens, (token_id[]){CAPTION_END, LYRICS_START, 0}, err));
    TRY(vocabulary_encode(tok, lyrics, tokens, err));
    TRY(add_marks(tokens, (token_id[]){LYRICS_END, IM_END, AUDIO_START, 0}, err));
    if (tokens->count <= MAX_PROMPT_TOKENS) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_LIMIT, "shorten the caption or the lyrics",
                "the prompt has %zu tokens, and the limit is %d", tokens->count, MAX_PROMPT_TOKENS);
}

keel_status minimax_prompt(const tokenizer *tok, slice caption, slice lyrics, token_list *tokens,
                           keel_error *err) {
    strbuf about = {0}, words = {0};
    keel_status status = clean_caption(caption, &about, err);
    if (status == KEEL_OK) status = clean_lyrics(lyrics, &words, err);
    if (status == KEEL_OK)
        status = assemble(tok, strbuf_slice(&about), strbuf_slice(&words), tokens, err);
    strbuf_free(&about);
    strbuf_free(&words);
    return status;
}

void blank_prompt(token_list *tokens) {
    for (size_t i = 1; i + 2 < tokens->count; i++) tokens->ids[i] = FILLER;
}
