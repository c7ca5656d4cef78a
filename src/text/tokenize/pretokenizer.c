#include "text/tokenize/pretokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/alloc.h"
#include "base/strbuf.h"
#include "text/utf8.h"

/* Unicode's White_Space. PCRE2's \s also takes U+180E, which the models' tokenizers do not. */
#define WHITE "\\t-\\r\\x{85}\\p{Z}"
#define SPACE "[" WHITE "]"
#define SPACES SPACE "+(?![^" WHITE "])|" SPACE "+"
#define SYMBOLS " ?[^" WHITE "\\p{L}\\p{N}]+"
#define WORD_LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define LINES_OR_SPACES SPACE "*[\\r\\n]+|" SPACES

#define GPT2 "'(?:[stmd]|[rv]e|ll)| ?\\p{L}+| ?\\p{N}+|" SYMBOLS "|" SPACES
#define CONTRACTION "(?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))"
#define GPT4(number) \
    CONTRACTION "|" WORD_LEAD "\\p{L}+|" number "|" SYMBOLS "[\\r\\n]*|" LINES_OR_SPACES
#define QWEN35                                                    \
    CONTRACTION "|" WORD_LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^" WHITE \
                "\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" LINES_OR_SPACES
#define BY_CASE(ending, number)                                                              \
    WORD_LEAD UPPER "*" LOWER "+" ending "|" WORD_LEAD UPPER "+" LOWER "*" ending "|" number \
                    "|" SYMBOLS "[\\r\\n/]*|" LINES_OR_SPACES
#define DEEPSEEK_V3                                                         \
    "[!-/:-@[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| " \
    "?[\\p{P}\\p{S}]+[\\r\\n]*|" LINES_OR_SPACES

/* Every repeat is of a single character, so no match needs a stack that grows with the text. */
static const pretokenizer_rule rules[] = {
    {.names = "default", .patterns = {"[\\p{P}$+<=>^~|]+", GPT2, "\\p{N}+", "[0-9]{3}"}},
    {.names = "gpt-2 phi-2 mpt olmo jais trillion granite-docling exaone4 gigachat a.x-4.0 mellum "
              "jina-es jina-de",
     .patterns = {GPT2}},
    {.names = "qwen2 deepseek-r1-qwen stablelm2 megrez hunyuan kormo f2llmv2",
     .patterns = {GPT4("\\p{N}")}},
    {.names = "qwen35", .patterns = {QWEN35}},
    {.names = "llama-bpe llama3 llama-v3 falcon3 falcon-h1 pixtral midm-2.0 lfm2 jina-v5-nano",
     .patterns = {GPT4("\\p{N}{1,3}")},
     .ignore_merges = true,
     .add_bos = true},
    {.names = "dbrx smaug-bpe", .patterns = {GPT4("\\p{N}{1,3}")}},
    {.names = "glm4 chatglm-bpe", .patterns = {GPT4("\\p{N}{1,3}")}, .ignore_merges = true},
    {.names = "smollm", .patterns = {"\\p{N}", GPT2}},
    {.names = "starcoder refact command-r codeshell exaone minerva-7b",
     .patterns = {"\\p{N}", GPT2}},
    {.names = "tekken",
     .patterns = {BY_CASE("", "\\p{N}")},
     .ignore_merges = true,
     .add_bos = true},
    {.names = "gpt-4o llama4",
     .patterns = {BY_CASE(CONTRACTION "?", "\\p{N}{1,3}")},
     .ignore_merges = true},
    {.names = "deepseek-v3 hunyuan-dense",
     .patterns = {"\\p{N}{1,3}", "[\\x{4e00}-\\x{9fa5}\\x{3040}-\\x{30ff}]+", DEEPSEEK_V3}},
    {.names = "deepseek-coder",
     .patterns = {"[\\r\\n]", SPACE "?\\p{L}+", SPACE "?\\p{P}+",
                  "[\\x{800}-\\x{9fa5}\\x{ac00}-\\x{d7ff}]+", "\\p{N}"}},
};

static slice first_name(const char *names) {
    return (slice){names, strcspn(names, " ")};
}

keel_status pretokenizer_find(slice name, const pretokenizer_rule **rule, keel_error *err) {
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        *rule = &rules[i];
        if (has_word(rules[i].names, name)) return KEEL_OK;
    }
    strbuf remedy = {0};
    strbuf_puts(&remedy, "use a model with one of these");
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        strbuf_printf(&remedy, "%c %.*s", i ? ',' : ':', SLICE_SHOWN(first_name(rules[i].names)));
    error_set(err, KEEL_ERROR_UNSUPPORTED, remedy.failed ? "use another model" : remedy.data,
              "unknown pre-tokenizer \"%.*s\" in tokenizer.ggml.pre", SLICE_SHOWN(name));
    strbuf_free(&remedy);
    return KEEL_ERROR_UNSUPPORTED;
}

struct pretokenizer {
    pcre2_general_context *memory;
    pcre2_compile_context *compiling;
    pcre2_match_context *matching;
    pcre2_code *patterns[PRETOKENIZER_MAX_PATTERNS];
    size_t pattern_count;
};

static void *allocate(size_t size, void *user) {
    (void)user;
    return mem_alloc(1, size);
}

static void release(void *memory, void *user) {
    (void)user;
    mem_free(memory);
}

static keel_status fail_pcre2(int code, keel_error *err) {
    if (code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED)
        return FAIL_MEMORY(err, "the pre-tokenizer");
    PCRE2_UCHAR message[160] = "";
    pcre2_get_error_message(code, message, sizeof message);
    return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "the pre-tokenizer failed: %s", message);
}

static keel_status compile(pretokenizer *pre, const pretokenizer_rule *rule, bool use_jit,
                           keel_error *err) {
    pre->memory = pcre2_general_context_create(allocate, release, NULL);
    if (!pre->memory) return FAIL_MEMORY(err, "the pre-tokenizer");
    pre->compiling = pcre2_compile_context_create(pre->memory);
    pre->matching = pcre2_match_context_create(pre->memory);
    if (!pre->compiling || !pre->matching) return FAIL_MEMORY(err, "the pre-tokenizer");
    /* Backtracking over a run of spaces is linear, but a long run passes the default limit. */
    pcre2_set_match_limit(pre->matching, UINT32_MAX);

    for (size_t i = 0; i < PRETOKENIZER_MAX_PATTERNS && rule->patterns[i]; i++) {
        int code;
        PCRE2_SIZE offset;
        pre->patterns[i] = pcre2_compile((PCRE2_SPTR)rule->patterns[i], PCRE2_ZERO_TERMINATED,
                                         PCRE2_UTF, &code, &offset, pre->compiling);
        if (!pre->patterns[i]) return fail_pcre2(code, err);
        pre->pattern_count++;
        /* If this fails, pcre2_match interprets the pattern. */
        if (use_jit) pcre2_jit_compile(pre->patterns[i], PCRE2_JIT_COMPLETE);
    }
    return KEEL_OK;
}

keel_status pretokenizer_create(const pretokenizer_rule *rule, bool use_jit, pretokenizer **created,
                                keel_error *err) {
    pretokenizer *pre = NEW(pretokenizer);
    if (!pre) return FAIL_MEMORY(err, "the pre-tokenizer");
    keel_status status = compile(pre, rule, use_jit, err);
    if (status == KEEL_OK)
        *created = pre;
    else
        pretokenizer_free(pre);
    return status;
}

void pretokenizer_free(pretokenizer *pre) {
    if (!pre) return;
    for (size_t i = 0; i < pre->pattern_count; i++) pcre2_code_free(pre->patterns[i]);
    pcre2_match_context_free(pre->matching);
    pcre2_compile_context_free(pre->compiling);
    pcre2_general_context_free(pre->memory);
    mem_free(pre);
}

typedef struct {
    const pretokenizer *pre;
    pcre2_match_data *match;
    word_handler *handler;
    void *user;
    keel_error *err;
} splitter;

/* `text` is valid UTF-8. PCRE2 would otherwise check all the rest of it for each word. */
static keel_status split_valid(const splitter *job, size_t stage, slice text) {
    if (text.size == 0) return KEEL_OK;
    if (stage == job->pre->pattern_count || text.size == 1) {
        job->handler(job->user, text);
        return KEEL_OK;
    }
    size_t at = 0;
    while (at < text.size) {
        int code = pcre2_match(job->pre->patterns[stage], (PCRE2_SPTR)text.data, text.size, at,
                               PCRE2_NO_UTF_CHECK, job->match, job->pre->matching);
        if (code == PCRE2_ERROR_NOMATCH) break;
        if (code < 0) return fail_pcre2(code, job->err);
        const PCRE2_SIZE *found = pcre2_get_ovector_pointer(job->match);
        size_t start = found[0], end = found[1];
        TRY(split_valid(job, stage + 1, (slice){text.data + at, start - at}));
        TRY(split_valid(job, stage + 1, (slice){text.data + start, end - start}));
        at = end;
    }
    return split_valid(job, stage + 1, (slice){text.data + at, text.size - at});
}

static keel_status split_any(const splitter *job, slice text) {
    for (size_t at = 0; at < text.size;) {
        size_t valid = utf8_valid_size((slice){text.data + at, text.size - at});
        TRY(split_valid(job, 0, (slice){text.data + at, valid}));
        size_t start = at += valid;
        while (at < text.size && !utf8_decode((slice){text.data + at, text.size - at}, NULL)) at++;
        if (at > start) job->handler(job->user, (slice){text.data + start, at - start});
    }
    return KEEL_OK;
}

keel_status pretokenizer_split(const pretokenizer *pre, slice text, word_handler *handler,
                               void *user, keel_error *err) {
    splitter job = {pre, pcre2_match_data_create(1, pre->memory), handler, user, err};
    if (!job.match) return FAIL_MEMORY(err, "the pre-tokenizer");
    keel_status status = split_any(&job, text);
    pcre2_match_data_free(job.match);
    return status;
}
