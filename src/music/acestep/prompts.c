#include "music/acestep/prompts.h"

#include "base/log.h"
#include "music/acestep/yaml.h"
#include "music/vocabulary.h"

/* The models were trained on these words. */
#define EXPAND_INSTRUCTION \
    "Expand the user's input into a more detailed and specific musical description:"
#define FORMAT_INSTRUCTION \
    "Format the user's input into a more detailed and specific musical description:"
#define DESCRIBE_INSTRUCTION \
    "Understand the given musical conditions and describe the audio semantics accordingly:"
#define NO_INPUT "NO USER INPUT"

/* Text gathers until a special token, since merges may span the places where its parts meet. */
typedef struct {
    const tokenizer *tok;
    token_list *tokens;
    keel_error *err;
    strbuf text;
    keel_status status;
} prompt;

static void put(prompt *p, const char *text) {
    strbuf_puts(&p->text, text);
}

static void put_slice(prompt *p, slice text) {
    strbuf_append(&p->text, text.data, text.size);
}

static void flush(prompt *p) {
    if (p->status == KEEL_OK)
        p->status = p->text.failed
                        ? FAIL_MEMORY(p->err, "a prompt")
                        : vocabulary_encode(p->tok, strbuf_slice(&p->text), p->tokens, p->err);
    strbuf_truncate(&p->text, 0);
}

static void put_special(prompt *p, token_id token) {
    flush(p);
    if (p->status == KEEL_OK && !token_list_append(p->tokens, &token, 1))
        p->status = FAIL_MEMORY(p->err, "a prompt");
}

static keel_status finish(prompt *p) {
    flush(p);
    strbuf_free(&p->text);
    return p->status;
}

static void next_turn(prompt *p, const char *role) {
    put_special(p, ACE_TURN_END);
    put(p, "\n");
    put_special(p, ACE_TURN_START);
    strbuf_printf(&p->text, "%s\n", role);
}

/* A chat, up to where the user's words go. */
static prompt start_chat(const tokenizer *tok, const char *instruction, token_list *tokens,
                         keel_error *err) {
    prompt p = {.tok = tok, .tokens = tokens, .err = err};
    put_special(&p, ACE_TURN_START);
    strbuf_printf(&p.text, "system\n# Instruction\n%s\n\n", instruction);
    next_turn(&p, "user");
    return p;
}

static void put_section(prompt *p, const char *heading, slice body, const char *end) {
    strbuf_printf(&p->text, "# %s\n", heading);
    put_slice(p, body);
    put(p, end);
}

static void ask_about(prompt *p, slice caption, const ace_brief *brief) {
    if (caption.size) put_section(p, "Caption", caption, "\n\n");
    put_section(p, "Lyric", strbuf_slice(&brief->lyrics), "\n");
    next_turn(p, "assistant");
}

keel_status ace_writing_prompt(const tokenizer *tok, const ace_brief *brief, ace_lm_mode mode,
                               token_list *tokens, keel_error *err) {
    slice caption = strbuf_slice(&brief->caption);
    if (mode == ACE_GENERATE && brief->lyrics.size) {
        prompt p = start_chat(tok, ACE_CODES_INSTRUCTION, tokens, err);
        ask_about(&p, caption, brief);
        return finish(&p);
    }
    prompt p =
        start_chat(tok, mode == ACE_FORMAT ? FORMAT_INSTRUCTION : EXPAND_INSTRUCTION, tokens, err);
    if (mode == ACE_FORMAT) {
        put_section(&p, "Caption", caption, "\n\n");
        put_section(&p, "Lyric", strbuf_slice(&brief->lyrics), "");
    } else {
        put_slice(&p, caption);
        strbuf_printf(&p.text, "\n\ninstrumental: %s",
                      ace_is_instrumental(brief) ? "true" : "false");
    }
    next_turn(&p, "assistant");
    return finish(&p);
}

keel_status ace_describing_prompt(const tokenizer *tok, const int32_t *codes, size_t count,
                                  token_list *tokens, keel_error *err) {
    prompt p = start_chat(tok, DESCRIBE_INSTRUCTION, tokens, err);
    for (size_t i = 0; i < count; i++) put_special(&p, ACE_FIRST_CODE + codes[i]);
    next_turn(&p, "assistant");
    return finish(&p);
}

keel_status ace_writing_opposite(const tokenizer *tok, const ace_brief *brief, slice negative,
                                 token_list *tokens, keel_error *err) {
    prompt p = start_chat(tok, ACE_CODES_INSTRUCTION, tokens, err);
    ask_about(&p, slice_is(negative, NO_INPUT) ? slice_of("") : negative, brief);
    return finish(&p);
}

static keel_status finish_thinking(prompt *p) {
    put_special(p, ACE_THINK_END);
    put(p, "\n\n");
    return finish(p);
}

keel_status ace_codes_prompt(const tokenizer *tok, const ace_brief *brief, token_list *tokens,
                             keel_error *err) {
    prompt p = start_chat(tok, ACE_CODES_INSTRUCTION, tokens, err);
    ask_about(&p, strbuf_slice(&brief->caption), brief);
    put_special(&p, ACE_THINK);
    put(&p, "\n");
    for (ace_field field = 0; field < ACE_FIELD_COUNT; field++) {
        const char *value = brief->values[field].text;
        if (*value) ace_yaml_put(&p.text, ace_field_name(field), slice_of(value));
        if (field == ACE_BPM) ace_yaml_put(&p.text, "caption", strbuf_slice(&brief->caption));
    }
    return finish_thinking(&p);
}

keel_status ace_codes_opposite(const tokenizer *tok, slice negative, token_list *tokens,
                               keel_error *err) {
    prompt p = start_chat(tok, ACE_CODES_INSTRUCTION, tokens, err);
    put_slice(&p, negative.size ? negative : slice_of(NO_INPUT));
    next_turn(&p, "assistant");
    put_special(&p, ACE_THINK);
    put(&p, "\n\n");
    return finish_thinking(&p);
}

static const char *value_or(const ace_brief *brief, ace_field field, const char *fallback) {
    return *brief->values[field].text ? brief->values[field].text : fallback;
}

keel_status ace_text_prompt(const tokenizer *tok, const ace_brief *brief, size_t seconds,
                            const char *instruction, token_list *tokens, keel_error *err) {
    prompt p = {.tok = tok, .tokens = tokens, .err = err};
    size_t most = tokens->count + ACE_MAX_TEXT_TOKENS - 1;
    put_section(&p, "Instruction", slice_of(instruction), "\n\n");
    put_section(&p, "Caption", strbuf_slice(&brief->caption), "\n\n");
    strbuf_printf(&p.text, "# Metas\n- bpm: %s\n- timesignature: %s\n- keyscale: %s\n- duration: ",
                  value_or(brief, ACE_BPM, "N/A"), value_or(brief, ACE_TIMESIGNATURE, "N/A"),
                  value_or(brief, ACE_KEYSCALE, "N/A"));
    put(&p, brief->values[ACE_DURATION].text);
    if (!*brief->values[ACE_DURATION].text) strbuf_printf(&p.text, "%zu", seconds);
    put(&p, " seconds\n");
    put_special(&p, ACE_END_OF_TEXT);
    put(&p, "\n");
    flush(&p);
    if (tokens->count > most) {
        log_line(
            LOG_WARNING,
            "the caption is long, so the text encoder misses the last %zu tokens of its prompt",
            tokens->count - most);
        tokens->count = most;
    }
    put_special(&p, ACE_END_OF_TEXT);
    return finish(&p);
}

keel_status ace_lyric_prompt(const tokenizer *tok, const ace_brief *brief, token_list *tokens,
                             keel_error *err) {
    prompt p = {.tok = tok, .tokens = tokens, .err = err};
    put_section(&p, "Languages", slice_of(value_or(brief, ACE_LANGUAGE, "unknown")), "\n\n");
    put_section(&p, "Lyric", strbuf_slice(&brief->lyrics), "");
    /* One ends the authors' text, and their tokenizer adds another. */
    put_special(&p, ACE_END_OF_TEXT);
    put_special(&p, ACE_END_OF_TEXT);
    return finish(&p);
}
