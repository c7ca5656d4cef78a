#include "text/tokenize/token_kinds.h"

/* The spellings by which llama.cpp knows them, and the ends of the built-in templates' turns. */
static const char *const known_ends[] = {
    "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>",
    "<end_of_turn>", "<end_of_utterance>", "<｜end▁of▁sentence｜>", "<EOT>", "_<EOT>", "[EOT]",
    "[EOS]", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<turn|>", "<|tool_response>",
    "<|end_of_turn|>", "<|END_OF_TURN_TOKEN|>", "<|EOT|>", "<|eot|>", "[|endofturn|]",
    /* Padding and separators of fill-in-the-middle. */
    "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]", "<|fim_repo|>", "<|repo_name|>",
    "<fim-repo>", "<REPO>", "<reponame>", "<|file_sep|>"};

static const char *const known_controls[] = {
    "<|fim_prefix|>",  "<fim-prefix>",   "<fim_prefix>",   "<｜fim▁begin｜>", "<PRE>",
    "▁<PRE>",          "<|fim_suffix|>", "<fim-suffix>",   "<fim_suffix>",    "<｜fim▁hole｜>",
    "<SUF>",           "▁<SUF>",         "<|fim_middle|>", "<fim-middle>",    "<fim_middle>",
    "<｜fim▁end｜>",   "<MID>",          "▁<MID>",         "<|code_prefix|>", "<|code_suffix|>",
    "<|code_middle|>", "<|prefix|>",     "<|suffix|>",     "<|middle|>"};

/* Typed as normal, each would be cut into pieces that the model has never seen at a turn's start.
 */
static const char *const turn_tokens[] = {"<start_of_turn>",
                                          "<|turn>",
                                          "<|im_start|>",
                                          "<|im_sep|>",
                                          "<|start_header_id|>",
                                          "<|end_header_id|>",
                                          "<|header_start|>",
                                          "<|header_end|>",
                                          "<|system|>",
                                          "<|user|>",
                                          "<|assistant|>",
                                          "<|start_of_role|>",
                                          "<|end_of_role|>",
                                          "<｜User｜>",
                                          "<｜Assistant｜>",
                                          "[INST]",
                                          "[/INST]",
                                          "[SYSTEM_PROMPT]",
                                          "[/SYSTEM_PROMPT]",
                                          "<|START_OF_TURN_TOKEN|>",
                                          "<|SYSTEM_TOKEN|>",
                                          "<|USER_TOKEN|>",
                                          "<|CHATBOT_TOKEN|>"};

/* The parts of Gemma 4's and gpt-oss's replies. They are control tokens, so that no user can type
 * them, but a reply makes no sense without them. */
static const char *const reply_tokens[] = {"<|channel>",   "<channel|>",  "<|tool_call>",
                                           "<tool_call|>", "<|\"|>",      "<tool_response|>",
                                           "<|channel|>",  "<|message|>", "<|constrain|>"};

/* These end generation only where the file makes them control tokens: Qwen and Gemma hold </s> as
 * an HTML tag. */
static const char *const possible_ends[] = {"</s>", "<eos>"};

static vocab_entry *entry_spelled(vocabulary *vocab, const char *text) {
    token_id id = vocab_find(vocab, slice_of(text));
    return id == NO_TOKEN ? NULL : &vocab->entries[id];
}

static void make_control_if_normal(vocabulary *vocab, token_id id) {
    if (id != NO_TOKEN && vocab->entries[id].kind == TOKEN_NORMAL)
        vocab->entries[id].kind = TOKEN_CONTROL;
}

/* A template writes these by their text. Some models end with plain text, such as "\n\n". */
static void repair_named_tokens(vocabulary *vocab, const gguf_file *file) {
    static const char *const keys[] = {TOKENIZER_KEY("bos_token_id"), TOKENIZER_KEY("eos_token_id"),
                                       TOKENIZER_KEY("eot_token_id"),
                                       TOKENIZER_KEY("eom_token_id")};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        uint32_t id;
        keel_error reported_later;
        if (gguf_get_uint(file, keys[i], 0, (uint32_t)vocab->size - 1, &id, &reported_later) !=
            KEEL_OK)
            continue;
        slice text = vocab_text(vocab, id);
        if (text.size > 2 && text.data[0] == '<' && text.data[text.size - 1] == '>')
            make_control_if_normal(vocab, (token_id)id);
    }
}

/* Whatever the file's own template spells as <|name|>, in either kind of bar, is a control token.
 */
static void repair_template_tokens(vocabulary *vocab, const gguf_file *file) {
    enum { LONGEST = 64 };
    slice source;
    keel_error reported_later;
    if (gguf_get_string(file, "tokenizer.chat_template", &source, &reported_later) != KEEL_OK)
        return;
    for (size_t at = 0; at < source.size; at++) {
        slice rest = {source.data + at, MIN(source.size - at, LONGEST)};
        if (!slice_starts_with(rest, slice_of("<|")) && !slice_starts_with(rest, slice_of("<｜")))
            continue;
        const char *end = memchr(rest.data, '>', rest.size);
        size_t size = end ? (size_t)(end + 1 - rest.data) : 0;
        if (size > strlen("<||>"))
            make_control_if_normal(vocab, vocab_find(vocab, (slice){rest.data, size}));
    }
}

static void set_ends(vocabulary *vocab, const char *text, bool ends) {
    vocab_entry *entry = entry_spelled(vocab, text);
    if (entry) entry->ends_generation = ends;
}

static void show(vocabulary *vocab, const char *text, bool as_control) {
    vocab_entry *entry = entry_spelled(vocab, text);
    if (!entry) return;
    entry->is_shown = true;
    if (as_control) entry->kind = TOKEN_CONTROL;
}

/* Families that give a common spelling another meaning, each known by a token of its own. */
static void repair_families(vocabulary *vocab) {
    /* gpt-oss ends each message of its reply with <|end|>. */
    if (entry_spelled(vocab, "<|return|>") && entry_spelled(vocab, "<|call|>")) {
        set_ends(vocab, "<|end|>", false);
        show(vocab, "<|end|>", true);
        show(vocab, "<|start|>", true);
    }
    if (entry_spelled(vocab, "<|tool_response>")) set_ends(vocab, "</s>", false);
    /* GLM has no end of turn: it starts the next one. */
    if (entry_spelled(vocab, "[gMASK]")) {
        set_ends(vocab, "<|user|>", true);
        set_ends(vocab, "<|observation|>", true);
    }
    /* GLM's, whose type differs from file to file. */
    static const char *const tags[] = {"<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"};
    for (size_t i = 0; i < COUNT_OF(tags); i++) show(vocab, tags[i], false);
    for (size_t i = 0; i < COUNT_OF(reply_tokens); i++) show(vocab, reply_tokens[i], true);
}

/* Phi-3's tokenizer drops the line break after each turn token, which GGUF has no way to say. */
static void mark_phi3_tokens(vocabulary *vocab) {
    if (!entry_spelled(vocab, "<|placeholder1|>") || !entry_spelled(vocab, SPACE_MARK)) return;
    for (size_t id = 0; id < vocab->size; id++) {
        slice text = vocab_text(vocab, id);
        vocab->entries[id].strips_right =
            slice_is(text, "</s>") ||
            (slice_starts_with(text, slice_of("<|")) && !slice_is(text, "<|endoftext|>"));
    }
}

void repair_token_kinds(vocabulary *vocab, const gguf_file *file) {
    if (file) {
        repair_named_tokens(vocab, file);
        repair_template_tokens(vocab, file);
        for (size_t i = 0; i < COUNT_OF(turn_tokens); i++)
            make_control_if_normal(vocab, vocab_find(vocab, slice_of(turn_tokens[i])));
    }
    for (size_t i = 0; i < COUNT_OF(known_controls); i++) {
        vocab_entry *entry = entry_spelled(vocab, known_controls[i]);
        if (entry) entry->kind = TOKEN_CONTROL;
    }
    for (size_t i = 0; i < COUNT_OF(known_ends); i++) {
        vocab_entry *entry = entry_spelled(vocab, known_ends[i]);
        if (!entry) continue;
        entry->kind = TOKEN_CONTROL;
        entry->ends_generation = true;
    }
    for (size_t i = 0; i < COUNT_OF(possible_ends); i++) {
        vocab_entry *entry = entry_spelled(vocab, possible_ends[i]);
        if (entry) entry->ends_generation = entry->kind == TOKEN_CONTROL;
    }
    repair_families(vocab);
    mark_phi3_tokens(vocab);
}
