#include "text/tokenizer.h"

#include "base/alloc.h"
#include "base/log.h"
#include "text/tokenize/bpe.h"
#include "text/tokenize/sentencepiece.h"
#include "text/tokenize/specials.h"
#include "text/tokenize/unigram.h"
#include "text/tokenize/wordpiece.h"

#define KEY_MODEL TOKENIZER_KEY("model")
#define KEY_TEMPLATE "tokenizer.chat_template"

typedef struct {
    strbuf key, source;
} named_template;

struct tokenizer {
    vocab_family family;
    vocabulary vocab;
    special_finder specials;
    sentencepiece pieces; /* one of these four, by the family */
    byte_pairs pairs;
    wordpiece words;
    unigram unigrams;
    bool add_space_prefix;
    tokenizer_info info;
    token_list banned;    /* the suppressed tokens, then the end tokens */
    token_list lost_mark; /* stands for what no token does */
    named_template *templates;
    size_t template_count, template_capacity;
};

static keel_status read_family(const gguf_file *file, vocab_family *family, keel_error *err) {
    static const char *const names[] = {[VOCAB_SENTENCEPIECE] = "llama",
                                        [VOCAB_BYTE_LEVEL] = "gpt2",
                                        [VOCAB_GEMMA4] = "gemma4",
                                        [VOCAB_WORDPIECE] = "bert",
                                        [VOCAB_UNIGRAM] = "t5"};
    slice name, rule;
    TRY(gguf_get_string(file, KEY_MODEL, &name, err));
    TRY(gguf_get_string_or(file, TOKENIZER_KEY("pre"), "", &rule, err));
    /* Ollama's Gemma 4 files say "llama", and name it only here. */
    if (slice_is(rule, "gemma4") && gguf_find_value(file, TOKENIZER_KEY("merges"))) name = rule;
    for (*family = 0; *family < COUNT_OF(names); ++*family)
        if (slice_is(name, names[*family])) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                "use a model whose tokenizer is \"llama\" (SentencePiece), \"gpt2\" (BPE), "
                "\"gemma4\", \"bert\" (WordPiece) or \"t5\" (unigram)",
                "unsupported tokenizer \"%.*s\" in " KEY_MODEL, SLICE_SHOWN(name));
}

static keel_status read_id(const tokenizer *tok, const gguf_file *file, const char *key,
                           token_id fallback, token_id *id, keel_error *err) {
    uint32_t value;
    if (fallback >= (token_id)tok->vocab.size) fallback = NO_TOKEN;
    TRY(gguf_get_uint_or(file, key, 0, (uint32_t)tok->vocab.size - 1, (uint32_t)fallback, &value,
                         err));
    *id = (token_id)value;
    return KEEL_OK;
}

/* BERT's [CLS] and [SEP] serve as BOS and EOS. The key's misspelling is llama.cpp's. */
static keel_status read_bert_frame(tokenizer *tok, const gguf_file *file, keel_error *err) {
    tokenizer_info *info = &tok->info;
    TRY(read_id(tok, file, TOKENIZER_KEY("bos_token_id"), tokenizer_find(tok, "[CLS]"), &info->bos,
                err));
    TRY(read_id(tok, file, TOKENIZER_KEY("cls_token_id"), info->bos, &info->bos, err));
    TRY(read_id(tok, file, TOKENIZER_KEY("eos_token_id"), tokenizer_find(tok, "[SEP]"), &info->eos,
                err));
    TRY(read_id(tok, file, TOKENIZER_KEY("seperator_token_id"), info->eos, &info->eos, err));
    info->add_bos = info->add_eos = true;
    if (info->bos != NO_TOKEN && info->eos != NO_TOKEN) return KEEL_OK;
    return FAIL_VOCAB(err, TOKENIZER_KEY("tokens") " lacks [CLS] or [SEP]");
}

static keel_status read_bos_and_eos(tokenizer *tok, const gguf_file *file, keel_error *err) {
    tokenizer_info *info = &tok->info;
    info->pair_separators = tok->family == VOCAB_UNIGRAM ? 2 : 1;
    if (tok->family == VOCAB_WORDPIECE) return read_bert_frame(tok, file, err);
    bool pieces = tok->family == VOCAB_SENTENCEPIECE;
    /* llama.cpp's default for BPE is Falcon's token 11, which in most vocabularies is a comma. */
    token_id falcon = tokenizer_kind(tok, 11) == TOKEN_CONTROL ? 11 : NO_TOKEN;
    TRY(read_id(tok, file, TOKENIZER_KEY("bos_token_id"), pieces ? 1 : falcon, &info->bos, err));
    TRY(read_id(tok, file, TOKENIZER_KEY("eos_token_id"), pieces ? 2 : falcon, &info->eos, err));
    TRY(gguf_get_bool_or(file, TOKENIZER_KEY("add_bos_token"),
                         !tok->pairs.rule || tok->pairs.rule->add_bos, &info->add_bos, err));
    /* Early files turn it off, and the model then writes nonsense. */
    if (tok->family == VOCAB_GEMMA4) info->add_bos = true;
    TRY(gguf_get_bool_or(file, TOKENIZER_KEY("add_eos_token"), tok->family == VOCAB_UNIGRAM,
                         &info->add_eos, err));
    if (info->add_bos && info->bos == NO_TOKEN)
        return FAIL_VOCAB(err, TOKENIZER_KEY("bos_token_id") " is missing, but the model adds BOS");
    if (info->add_eos && info->eos == NO_TOKEN)
        return FAIL_VOCAB(err, TOKENIZER_KEY("eos_token_id") " is missing, but the model adds EOS");
    return KEEL_OK;
}

/* Appends an optional array of ids to `list`. */
static keel_status read_ids(const tokenizer *tok, const gguf_file *file, const char *key,
                            token_list *list, keel_error *err) {
    const gguf_value *ids;
    if (!gguf_find_value(file, key)) return KEEL_OK;
    TRY(gguf_get_array(file, key, GGUF_INTEGERS, &ids, err));
    if (ids->count > tok->vocab.size)
        return FAIL_VOCAB(err, "%s is longer than the vocabulary", key);
    for (size_t i = 0; i < ids->count; i++) {
        int64_t id = gguf_integer_at(ids, i);
        if (id < 0 || id >= (int64_t)tok->vocab.size)
            return FAIL_VOCAB(err, "%s: item %zu is not in the vocabulary", key, i);
        if (!token_list_append(list, &(token_id){(token_id)id}, 1))
            return FAIL_MEMORY(err, "the vocabulary");
    }
    return KEEL_OK;
}

/* Text that skipped its normalizer would give the model ids that it was never trained on. */
static keel_status refuse_normalizers(const gguf_file *file, keel_error *err) {
    static const char *const switches[] = {TOKENIZER_KEY("remove_extra_whitespaces"),
                                           TOKENIZER_KEY("normalizer.lowercase"),
                                           TOKENIZER_KEY("normalizer.strip_accents")};
    const char *key = TOKENIZER_KEY("precompiled_charsmap");
    const gguf_value *rules = gguf_find_value(file, key);
    bool is_on = rules && rules->count;
    for (size_t i = 0; !is_on && i < COUNT_OF(switches); i++) {
        key = switches[i];
        TRY(gguf_get_bool_or(file, key, false, &is_on, err));
    }
    if (!is_on) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use a model whose tokenizer takes text as it is",
                "%s asks for text to be normalized, which keel does not do", key);
}

/* Some vocabularies use their end token as <unk>, and that would end the user's turn. */
static token_id find_unknown(const vocabulary *vocab) {
    token_id spelled = vocab_find_text(vocab, slice_of("<unk>"));
    for (token_id id = 0; id < (token_id)vocab->size; id++)
        if ((id == spelled || vocab->entries[id].kind == TOKEN_UNKNOWN) &&
            !vocab->entries[id].ends_generation)
            return id;
    return NO_TOKEN;
}

/* U+FFFD as one token or as bytes, or else <unk>, or else a question mark. */
static keel_status choose_lost_mark(tokenizer *tok, keel_error *err) {
    const vocabulary *vocab = &tok->vocab;
    const char *spelling = tok->family == VOCAB_BYTE_LEVEL ? "ï¿½" : "\xef\xbf\xbd";
    token_id bytes[] = {vocab->of_byte[0xef], vocab->of_byte[0xbf], vocab->of_byte[0xbd]};
    token_id single = vocab_find_text(vocab, slice_of(spelling));
    bool stored;
    if (single == NO_TOKEN && bytes[0] != NO_TOKEN && bytes[1] != NO_TOKEN &&
        bytes[2] != NO_TOKEN) {
        stored = token_list_append(&tok->lost_mark, bytes, COUNT_OF(bytes));
    } else {
        if (single == NO_TOKEN) single = find_unknown(vocab);
        if (single == NO_TOKEN) single = vocab_find_text(vocab, slice_of("?"));
        stored = single == NO_TOKEN || token_list_append(&tok->lost_mark, &single, 1);
    }
    return stored ? KEEL_OK : FAIL_MEMORY(err, "the vocabulary");
}

static keel_status find_end_tokens(tokenizer *tok, const gguf_file *file, keel_error *err) {
    static const char *const keys[] = {
        TOKENIZER_KEY("eot_token_id"),     TOKENIZER_KEY("eom_token_id"),
        TOKENIZER_KEY("fim_pad_token_id"), TOKENIZER_KEY("fim_rep_token_id"),
        TOKENIZER_KEY("fim_sep_token_id"),
    };
    vocab_entry *entries = tok->vocab.entries;
    if (tok->info.eos != NO_TOKEN) entries[tok->info.eos].ends_generation = true;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        token_id id;
        TRY(read_id(tok, file, keys[i], NO_TOKEN, &id, err));
        if (id != NO_TOKEN) entries[id].ends_generation = true;
    }
    size_t first = tok->banned.count;
    TRY(read_ids(tok, file, TOKENIZER_KEY("eos_token_ids"), &tok->banned, err)); /* Ollama's */
    while (tok->banned.count > first)
        entries[tok->banned.ids[--tok->banned.count]].ends_generation = true;
    for (token_id id = 0; id < (token_id)tok->vocab.size; id++)
        if (entries[id].ends_generation && !token_list_append(&tok->banned, &id, 1))
            return FAIL_MEMORY(err, "the vocabulary");
    tok->info.end_tokens = first ? tok->banned.ids + first : tok->banned.ids;
    tok->info.end_token_count = tok->banned.count - first;
    return KEEL_OK;
}

static keel_status copy_templates(tokenizer *tok, const gguf_file *file, keel_error *err) {
    for (size_t i = 0; i < gguf_value_count(file); i++) {
        slice key = gguf_value_at(file, i)->key, source;
        if (!slice_is(key, KEY_TEMPLATE) && !slice_starts_with(key, slice_of(KEY_TEMPLATE ".")))
            continue;
        /* As C strings, any number of such keys would each name, and copy, one template. */
        if (memchr(key.data, '\0', key.size)) continue;
        if (!RESERVE(tok->templates, tok->template_capacity, tok->template_count + 1))
            return FAIL_MEMORY(err, "the chat template");
        named_template *copy = &tok->templates[tok->template_count++];
        *copy = (named_template){0};
        strbuf_append(&copy->key, key.data, key.size);
        if (copy->key.failed) return FAIL_MEMORY(err, "the chat template");
        TRY(gguf_get_string(file, copy->key.data, &source, err));
        strbuf_append(&copy->source, source.data, source.size);
        if (copy->source.failed) return FAIL_MEMORY(err, "the chat template");
    }
    return KEEL_OK;
}

static keel_status load_encoder_model(tokenizer *tok, const gguf_file *file, keel_error *err) {
    const char *key = TOKENIZER_KEY("unknown_token_id");
    bool is_words = tok->family == VOCAB_WORDPIECE;
    token_id unknown = tokenizer_find(tok, is_words ? "[UNK]" : "<unk>");
    TRY(read_id(tok, file, key, unknown, &unknown, err));
    if (unknown == NO_TOKEN) return FAIL_VOCAB(err, "%s is missing", key);
    tok->add_space_prefix = true;
    if (is_words) return wordpiece_load(&tok->words, file, unknown, err);
    TRY(gguf_get_bool_or(file, TOKENIZER_KEY("add_space_prefix"), true, &tok->add_space_prefix,
                         err));
    return unigram_load(&tok->unigrams, &tok->vocab, file, unknown, err);
}

static keel_status load_parts(tokenizer *tok, const gguf_file *file, keel_error *err) {
    TRY(read_family(file, &tok->family, err));
    bool normalizes = tok->family == VOCAB_WORDPIECE || tok->family == VOCAB_UNIGRAM;
    if (!normalizes) TRY(refuse_normalizers(file, err));
    TRY(vocab_load(&tok->vocab, file, tok->family, err));
    tok->info.vocab_size = tok->vocab.size;
    if (normalizes) {
        TRY(load_encoder_model(tok, file, err));
    } else if (tok->family == VOCAB_GEMMA4) {
        TRY(sentencepiece_load(&tok->pieces, &tok->vocab, file, true, err));
    } else if (tok->family == VOCAB_SENTENCEPIECE) {
        TRY(gguf_get_bool_or(file, TOKENIZER_KEY("add_space_prefix"), true, &tok->add_space_prefix,
                             err));
        TRY(sentencepiece_load(&tok->pieces, &tok->vocab, file, false, err));
    } else {
        TRY(bpe_load(&tok->pairs, &tok->vocab, file, err));
    }
    TRY(specials_load(&tok->specials, &tok->vocab, err));
    TRY(read_bos_and_eos(tok, file, err));
    TRY(read_ids(tok, file, TOKENIZER_KEY("suppress_tokens"), &tok->banned, err));
    TRY(find_end_tokens(tok, file, err));
    TRY(choose_lost_mark(tok, err));
    return copy_templates(tok, file, err);
}

keel_status tokenizer_load(const gguf_file *file, tokenizer **loaded, keel_error *err) {
    tokenizer *tok = NEW(tokenizer);
    if (!tok) return FAIL_MEMORY(err, "the tokenizer");
    keel_status status = load_parts(tok, file, err);
    if (status == KEEL_OK) {
        *loaded = tok;
        return KEEL_OK;
    }
    tokenizer_free(tok);
    /* The reader's own errors already name the file. */
    if (!slice_starts_with(slice_of(err->cause), slice_of(gguf_path(file))))
        error_prefix(err, "%s", gguf_path(file));
    return status;
}

keel_status tokenizer_load_lists(const gguf_value *tokens, const gguf_value *merges,
                                 const char *rule, tokenizer **loaded, keel_error *err) {
    tokenizer *tok = NEW(tokenizer);
    if (!tok) return FAIL_MEMORY(err, "the tokenizer");
    tok->family = VOCAB_BYTE_LEVEL;
    tok->info = (tokenizer_info){.vocab_size = tokens->count, .bos = NO_TOKEN, .eos = NO_TOKEN};
    keel_status status = vocab_load_list(&tok->vocab, tokens, NULL, tok->family, err);
    if (status == KEEL_OK)
        status = bpe_load_list(&tok->pairs, &tok->vocab, slice_of(rule), merges, err);
    if (status == KEEL_OK) status = specials_load(&tok->specials, &tok->vocab, err);
    if (status == KEEL_OK) status = choose_lost_mark(tok, err);
    if (status == KEEL_OK)
        *loaded = tok;
    else
        tokenizer_free(tok);
    return status;
}

void tokenizer_free(tokenizer *tok) {
    if (!tok) return;
    vocab_free(&tok->vocab);
    specials_free(&tok->specials);
    sentencepiece_free(&tok->pieces);
    bpe_free(&tok->pairs);
    unigram_free(&tok->unigrams);
    token_list_free(&tok->banned);
    token_list_free(&tok->lost_mark);
    for (size_t i = 0; i < tok->template_count; i++) {
        strbuf_free(&tok->templates[i].key);
        strbuf_free(&tok->templates[i].source);
    }
    mem_free(tok->templates);
    mem_free(tok);
}

const tokenizer_info *tokenizer_describe(const tokenizer *tok) {
    return &tok->info;
}

const token_id *tokenizer_banned(const tokenizer *tok, bool ignore_end, size_t *count) {
    *count = tok->banned.count - (ignore_end ? 0 : tok->info.end_token_count);
    return tok->banned.ids;
}

slice tokenizer_chat_template(const tokenizer *tok, const char *name) {
    for (size_t i = 0; i < tok->template_count; i++) {
        const char *suffix = tok->templates[i].key.data + strlen(KEY_TEMPLATE);
        if (name ? *suffix && strcmp(suffix + 1, name) == 0 : !*suffix)
            return strbuf_slice(&tok->templates[i].source);
    }
    return (slice){0};
}

static keel_status check_input(slice text, encode_options options, keel_error *err) {
    if (text.size > TOKENIZER_MAX_TEXT_SIZE)
        return FAIL(err, KEEL_ERROR_LIMIT, "split the text",
                    "the text has %zu bytes, and the tokenizer's limit is %s", text.size,
                    format_size(TOKENIZER_MAX_TEXT_SIZE).text);
    for (size_t i = 0, passed = 0; i < options.literal_count; passed = options.literals[i++].end) {
        byte_range range = options.literals[i];
        if (range.start < passed || range.end < range.start || range.end > text.size)
            return FAIL(err, KEEL_ERROR_ARGUMENT, "give ranges in order, and within the text",
                        "literal range %zu, from %zu to %zu, is out of place", i, range.start,
                        range.end);
    }
    return KEEL_OK;
}

static keel_status encode_plain(const tokenizer *tok, slice text, encoder *enc, keel_error *err) {
    if (text.size == 0) return KEEL_OK;
    if (tok->family == VOCAB_BYTE_LEVEL) return bpe_encode(&tok->pairs, text, enc, err);
    bool add_space = tok->add_space_prefix && !enc->continues;
    if (tok->family == VOCAB_WORDPIECE)
        wordpiece_encode(&tok->words, text, enc);
    else if (tok->family == VOCAB_UNIGRAM)
        unigram_encode(&tok->unigrams, text, add_space, enc);
    else
        sentencepiece_encode(&tok->pieces, text, add_space, enc);
    return KEEL_OK;
}

/* Counts the tokens of a long text piece by piece before it is encoded whole, so that a refusal's
 * cost depends on the context, and not on the text. Each cut may add tokens, which the margin
 * covers. */
static keel_status check_bound(const tokenizer *tok, slice text, prompt_bound *bound, encoder *enc,
                               keel_error *err) {
    enum { ALWAYS_ENCODED = 512 * KIB, PIECE = 256 * KIB, MARGIN = 256 };
    if (bound->bytes <= ALWAYS_ENCODED) return KEEL_OK;
    size_t before = enc->tokens->count, lost = enc->lost_bytes, count = before;
    for (size_t at = 0; at + PIECE < text.size && count <= bound->context; at += PIECE) {
        TRY(encode_plain(tok, (slice){text.data + at, PIECE}, enc, err));
        count += MAX(enc->tokens->count - before, MARGIN) - MARGIN;
        enc->tokens->count = before;
        enc->lost_bytes = lost;
    }
    if (count <= bound->context) return KEEL_OK;
    bound->reached = count;
    return FAIL(err, KEEL_ERROR_LIMIT, "shorten it, or raise the context with -c",
                "the prompt has at least %zu tokens, but the context holds %zu", count,
                bound->context);
}

static keel_status encode_all(const tokenizer *tok, slice text, encode_options options,
                              encoder *enc, keel_error *err) {
    token_list *tokens = enc->tokens;
    size_t first = tokens->count;
    for (size_t at = 0; at < text.size && !enc->failed;) {
        special_match next = specials_next(&tok->specials, &tok->vocab, text, at, &options);
        slice plain = {text.data + at, next.bytes.start - at};
        if (options.bound) {
            options.bound->bytes += next.bytes.end - at;
            TRY(check_bound(tok, plain, options.bound, enc, err));
        }
        TRY(encode_plain(tok, plain, enc, err));
        if (next.token != NO_TOKEN) encoder_emit(enc, next.token);
        at = next.bytes.end;
        if (next.token != NO_TOKEN && tok->vocab.entries[next.token].strips_right)
            while (at < text.size && text.data[at] && strchr(" \t\n\v\f\r", text.data[at])) at++;
    }

    size_t count = tokens->count - first;
    bool has_bos = count && tokens->ids[first] == tok->info.bos;
    bool has_eos = count && tokens->ids[tokens->count - 1] == tok->info.eos;
    bool add_bos = options.add_special && tok->info.add_bos && !has_bos;
    if (add_bos) encoder_emit(enc, tok->info.bos);
    if (add_bos && !enc->failed) {
        memmove(tokens->ids + first + 1, tokens->ids + first, count * sizeof *tokens->ids);
        tokens->ids[first] = tok->info.bos;
    }
    if (options.add_special && tok->info.add_eos && !has_eos) encoder_emit(enc, tok->info.eos);
    return enc->failed ? FAIL_MEMORY(err, "the text's tokens") : KEEL_OK;
}

keel_status tokenizer_encode(const tokenizer *tok, slice text, encode_options options,
                             token_list *tokens, keel_error *err) {
    TRY(check_input(text, options, err));
    size_t old_count = tokens->count;
    encoder enc = {.vocab = &tok->vocab,
                   .lost_mark = &tok->lost_mark,
                   .tokens = tokens,
                   .continues = options.continues};
    keel_status status = encode_all(tok, text, options, &enc, err);
    if (status == KEEL_OK && enc.lost_bytes && !tok->lost_mark.count)
        status = FAIL(err, KEEL_ERROR_ARGUMENT, "take it out of the text",
                      "the model has no token for the byte 0x%02X, and none to mark its place",
                      enc.first_lost);
    if (status != KEEL_OK)
        tokens->count = old_count;
    else if (enc.lost_bytes)
        log_line(LOG_WARNING,
                 "the model has no token for %zu byte%s of the text, first 0x%02X, and sees a mark "
                 "there",
                 enc.lost_bytes, enc.lost_bytes == 1 ? "" : "s", enc.first_lost);
    encoder_free(&enc);
    return status;
}

static bool has_token(const tokenizer *tok, token_id id) {
    return id >= 0 && (size_t)id < tok->vocab.size;
}

slice tokenizer_piece(const tokenizer *tok, token_id id, bool show_control) {
    bool shown = has_token(tok, id) && (show_control || !kind_is_control(tokenizer_kind(tok, id)) ||
                                        tok->vocab.entries[id].is_shown);
    return shown ? vocab_piece(&tok->vocab, (size_t)id) : slice_of("");
}

slice tokenizer_first_piece(const tokenizer *tok, token_id id, bool show_control) {
    slice piece = tokenizer_piece(tok, id, show_control);
    size_t added = tok->add_space_prefix && !kind_is_special(tokenizer_kind(tok, id)) &&
                   slice_starts_with(piece, slice_of(" "));
    return (slice){piece.data + added, piece.size - added};
}

void tokenizer_decode(const tokenizer *tok, const token_id *ids, size_t count, bool show_control,
                      strbuf *text) {
    for (size_t i = 0; i < count; i++) {
        bool is_first = i == 0 || kind_is_special(tokenizer_kind(tok, ids[i - 1]));
        slice piece =
            (is_first ? tokenizer_first_piece : tokenizer_piece)(tok, ids[i], show_control);
        strbuf_append(text, piece.data, piece.size);
    }
}

token_id tokenizer_find(const tokenizer *tok, const char *spelling) {
    return vocab_find(&tok->vocab, slice_of(spelling));
}

token_kind tokenizer_kind(const tokenizer *tok, token_id id) {
    return has_token(tok, id) ? tok->vocab.entries[id].kind : TOKEN_UNDEFINED;
}

bool tokenizer_is_end(const tokenizer *tok, token_id id) {
    return has_token(tok, id) && tok->vocab.entries[id].ends_generation;
}
