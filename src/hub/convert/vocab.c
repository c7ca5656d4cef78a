#include "hub/convert/vocab.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/name_map.h"
#include "hub/convert/chat_templates.h"
#include "hub/convert/config.h"
#include "hub/convert/pieces.h"

/* As llama.cpp's converter scores added tokens and padding. */
static const float added_score = -1000, padding_score = -10000;

/* Any of the files may be absent. */
typedef struct {
    const char *folder;
    const json_t *config;
    json_t *tokenizer, *settings, *special_tokens, *added_tokens, *generation;
    file_map sentencepiece;
    bool is_byte_level, is_wordpiece;
    piece_table pieces;
    name_map ids;                      /* by text */
    size_t past_the_end, strip_spaces; /* counts of added tokens */
    gguf_writer *writer;
} vocab_job;

/* Gemma 4's tokenizer cuts the text around newlines, and adds BOS but no space. Its tokenizer.json
 * says none of that, so only one for which it makes no difference is given that name. */
static bool is_gemma4(const vocab_job *job) {
    if (!slice_starts_with(text_of(member(job->config, "model_type")), slice_of("gemma4")) ||
        !job->tokenizer || job->pieces.adds_space_prefix)
        return false;
    for (size_t id = 0; id < job->pieces.count; id++) {
        slice text = job->pieces.texts[id];
        size_t newlines = 0;
        for (size_t at = 0; at < text.size; at++) newlines += text.data[at] == '\n';
        if (newlines && newlines < text.size) return false;
    }
    return true;
}

static keel_status read_base_pieces(vocab_job *job, keel_error *err) {
    folder_path path = folder_join(job->folder, TOKENIZER_FILE);
    settings_reader reader = {path.text, err, KEEL_OK};
    job->is_byte_level = tokenizer_json_is_byte_level(job->tokenizer);
    if (job->is_byte_level)
        return byte_level_convert(&reader, job->tokenizer, &job->pieces, job->writer);
    job->is_wordpiece = tokenizer_json_is_wordpiece(job->tokenizer);
    if (job->is_wordpiece)
        return wordpiece_convert(&reader, job->tokenizer, &job->pieces, job->writer);
    if (tokenizer_json_is_unigram(job->tokenizer))
        return unigram_convert(&reader, job->tokenizer, &job->pieces, job->writer);
    if (folder_has(job->folder, SENTENCEPIECE_FILE)) {
        TRY(folder_map(job->folder, SENTENCEPIECE_FILE, &job->sentencepiece, err));
        TRY(sentencepiece_read(folder_join(job->folder, SENTENCEPIECE_FILE).text,
                               job->sentencepiece, &job->pieces, err));
    } else if (job->tokenizer) {
        TRY(byte_fallback_read(&reader, job->tokenizer, &job->pieces));
    } else {
        return FAIL(err, KEEL_ERROR_IO, "download the model's tokenizer into that folder",
                    "%s has neither " TOKENIZER_FILE " nor " SENTENCEPIECE_FILE, job->folder);
    }
    if (job->tokenizer) TRY(byte_fallback_read_spaces(&reader, job->tokenizer, &job->pieces));
    if (is_gemma4(job)) {
        gguf_add_string(job->writer, "tokenizer.ggml.model", slice_of("gemma4"));
        return write_merges(&reader, member(member(job->tokenizer, "model"), "merges"),
                            job->writer);
    }
    const json_t *prefix = member(job->settings, "add_prefix_space");
    gguf_add_string(job->writer, "tokenizer.ggml.model", slice_of("llama"));
    gguf_add_string(job->writer, "tokenizer.ggml.pre", slice_of("default"));
    gguf_add_bool(job->writer, "tokenizer.ggml.add_space_prefix",
                  json_is_boolean(prefix) ? json_is_true(prefix) : job->pieces.adds_space_prefix);
    return KEEL_OK;
}

static bool is_between(slice text, const char *start, const char *end) {
    return slice_starts_with(text, slice_of(start)) && slice_ends_with(text, slice_of(end));
}

/* Some publishers leave control tokens unmarked, which would let a user's text forge them. */
static bool looks_like_control(slice text) {
    return is_between(text, "<|", "|>") || is_between(text, "<\uff5c", "\uff5c>") ||
           is_between(text, "<unused", ">") || slice_is(text, "<pad>") || slice_is(text, "<mask>");
}

/* `details` is the token's object, if it has one. `id` is SIZE_MAX if the file's is invalid. */
static keel_status add_token(vocab_job *job, const char *file, size_t id, slice text,
                             const json_t *details, keel_error *err) {
    if (id > MAX_SETTING || text.size == 0)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DOWNLOAD,
                    "%s: the added token \"%.*s\" lacks its text or a valid id",
                    folder_join(job->folder, file).text, SLICE_SHOWN(text));
    piece_table *pieces = &job->pieces;
    if (id >= pieces->count) {
        job->past_the_end++;
        return KEEL_OK;
    }
    if (json_is_true(member(details, "lstrip")) || json_is_true(member(details, "rstrip")))
        job->strip_spaces++;
    int32_t type = slice_equal(pieces->texts[id], text) ? pieces->types[id] : PIECE_ABSENT;
    if (type == PIECE_UNKNOWN || type == PIECE_BYTE) return KEEL_OK;
    bool is_control = details ? json_is_true(member(details, "special")) : type == PIECE_CONTROL;
    pieces->texts[id] = text;
    pieces->scores[id] = added_score;
    pieces->types[id] = is_control || looks_like_control(text) ? PIECE_CONTROL : PIECE_USER_DEFINED;
    return KEEL_OK;
}

static size_t id_in(const json_t *value) {
    size_t id;
    return whole_number(value, MAX_SETTING, &id) ? id : SIZE_MAX;
}

/* Three files may list them. A later one overrides an earlier. */
static keel_status read_added_tokens(vocab_job *job, keel_error *err) {
    const char *key;
    json_t *value, *decoder = member(job->settings, "added_tokens_decoder");
    json_object_foreach(job->added_tokens, key, value) {
        TRY(add_token(job, ADDED_TOKENS_FILE, id_in(value), slice_of(key), NULL, err));
    }
    size_t index;
    json_array_foreach(member(job->tokenizer, "added_tokens"), index, value) {
        TRY(add_token(job, TOKENIZER_FILE, id_in(member(value, "id")),
                      text_of(member(value, "content")), value, err));
    }
    json_object_foreach(decoder, key, value) {
        char *end;
        size_t id = strtoul(key, &end, 10);
        TRY(add_token(job, TOKENIZER_CONFIG_FILE, end == key || *end ? SIZE_MAX : id,
                      text_of(member(value, "content")), value, err));
    }
    if (job->past_the_end)
        log_line(LOG_WARNING, "left out the added tokens that lie past the model's %zu embeddings",
                 job->pieces.count);
    /* Readers know Phi-3's by their names. */
    if (job->strip_spaces && !tokenizer_json_is_unigram(job->tokenizer) &&
        (job->is_byte_level || !member_is(job->config, "model_type", "phi3")))
        log_line(LOG_WARNING, "a GGUF cannot hold an added token's lstrip or rstrip: spaces beside "
                              "such a token will be kept");
    return KEEL_OK;
}

/* Added tokens are the last, and win. */
static keel_status index_pieces(vocab_job *job, keel_error *err) {
    for (size_t id = job->pieces.count; id-- > 0;) {
        slice text = job->pieces.texts[id];
        if (text.size && name_map_get(&job->ids, text) < 0 &&
            !name_map_put(&job->ids, text, (int32_t)id))
            return FAIL_MEMORY(err, "the vocabulary");
    }
    return KEEL_OK;
}

/* SIZE_MAX if there is none. */
static size_t id_of_text(const vocab_job *job, slice text) {
    int32_t id = name_map_get(&job->ids, text);
    return id < 0 ? SIZE_MAX : (size_t)id;
}

/* A setting such as eos_token_id holds one id or a list. */
static size_t listed_id(const json_t *ids, size_t index) {
    if (json_is_array(ids)) return id_in(json_array_get(ids, index));
    return index == 0 ? id_in(ids) : SIZE_MAX;
}

static const json_t *config_ids(const vocab_job *job, const char *key) {
    const json_t *ids = member(job->config, key);
    return ids ? ids : member(config_text_part(job->config), key);
}

static const json_t *special_setting(const vocab_job *job, const char *key) {
    const json_t *value = member(job->settings, key);
    return value ? value : member(job->special_tokens, key);
}

/* `token` is its text, or an object that holds it. An added token that a setting names is special,
 * which added_tokens.json has no way to say. */
static size_t claim_special(vocab_job *job, const json_t *token) {
    if (json_is_object(token)) token = member(token, "content");
    size_t id = id_of_text(job, text_of(token));
    if (id != SIZE_MAX && job->pieces.types[id] == PIECE_USER_DEFINED)
        job->pieces.types[id] = PIECE_CONTROL;
    return id;
}

/* `role` is "bos", "eos", "unk" or "pad". The result may lie past the vocabulary. */
static size_t special_id(vocab_job *job, const char *role) {
    char key[24];
    snprintf(key, sizeof key, "%s_token", role);
    size_t id = claim_special(job, special_setting(job, key));
    snprintf(key, sizeof key, "%s_token_id", role);
    return id != SIZE_MAX ? id : listed_id(config_ids(job, key), 0);
}

static void write_special(vocab_job *job, const char *name, size_t id) {
    if (id >= job->pieces.count) return;
    char key[64];
    snprintf(key, sizeof key, "tokenizer.ggml.%s_token_id", name);
    gguf_add_u32(job->writer, key, (uint32_t)id);
}

/* A chat model may end its turn with other tokens than EOS. GGUF has keys for two. */
static void write_other_ends(vocab_job *job, size_t eos) {
    static const char *const names[] = {"eot", "eom"};
    const json_t *ids = member(job->generation, "eos_token_id");
    if (!ids) ids = config_ids(job, "eos_token_id");
    for (size_t i = 0, written = 0, id;
         written < COUNT_OF(names) && (id = listed_id(ids, i)) != SIZE_MAX; i++)
        if (id != eos) write_special(job, names[written++], id);
}

typedef struct {
    size_t before, after; /* SIZE_MAX for none */
} text_frame;

/* The tokens that tokenizer.json's post-processor puts around a text. */
static keel_status read_frame(const vocab_job *job, text_frame *frame, keel_error *err) {
    folder_path path = folder_join(job->folder, TOKENIZER_FILE);
    settings_reader reader = {path.text, err, KEEL_OK};
    const json_t *stage = member(job->tokenizer, "post_processor"), *step, *item;
    for (size_t i = 0; (step = stage_step(stage, "processors", i)); i++) {
        if (member_is(step, "type", "ByteLevel")) continue;
        bool is_plain = member_is(step, "type", "TemplateProcessing");
        size_t *side = &frame->before;
        for (size_t j = 0; is_plain && (item = json_array_get(member(step, "single"), j)); j++) {
            if (member(item, "Sequence")) {
                side = &frame->after;
                continue;
            }
            is_plain = *side == SIZE_MAX;
            *side = id_of_text(job, text_of(member(member(item, "SpecialToken"), "id")));
            is_plain &= *side != SIZE_MAX;
        }
        if (!is_plain)
            settings_unsupported(&reader, "a post_processor that does more than add one known "
                                          "token at each end is not supported");
    }
    return reader.status;
}

static keel_status write_special_tokens(vocab_job *job, keel_error *err) {
    text_frame frame = {SIZE_MAX, SIZE_MAX};
    TRY(read_frame(job, &frame, err));
    folder_path path = folder_join(job->folder, TOKENIZER_CONFIG_FILE);
    settings_reader reader = {path.text, err, KEEL_OK};
    size_t bos = frame.before != SIZE_MAX ? frame.before : special_id(job, "bos");
    size_t eos = frame.after != SIZE_MAX ? frame.after : special_id(job, "eos");
    bool add_bos = job->tokenizer ? frame.before != SIZE_MAX : bos < job->pieces.count;
    add_bos = setting_flag(&reader, job->settings, "add_bos_token", add_bos);
    bool add_eos = setting_flag(&reader, job->settings, "add_eos_token", frame.after != SIZE_MAX);
    if ((add_bos && bos >= job->pieces.count) || (add_eos && eos >= job->pieces.count))
        settings_invalid(&reader, "add_bos_token or add_eos_token is set, but its token is not");
    write_special(job, "bos", bos);
    write_special(job, "eos", eos);
    if (job->is_wordpiece || tokenizer_json_is_unigram(job->tokenizer))
        write_special(job, "seperator", eos); /* llama.cpp's spelling */
    write_special(job, "unknown", special_id(job, "unk"));
    write_special(job, "padding", special_id(job, "pad"));
    write_other_ends(job, eos);
    const json_t *others = special_setting(job, "additional_special_tokens");
    for (size_t i = 0; i < json_array_size(others); i++)
        claim_special(job, json_array_get(others, i));
    gguf_add_bool(job->writer, "tokenizer.ggml.add_bos_token", add_bos);
    gguf_add_bool(job->writer, "tokenizer.ggml.add_eos_token", add_eos);
    return reader.status;
}

/* Readers match a user-defined token against the text as it was typed. */
static void append_with_spaces(strbuf *bytes, slice text) {
    slice mark = slice_of(SPACE_MARK);
    for (size_t at = 0; at < text.size;) {
        bool is_mark = slice_starts_with((slice){text.data + at, text.size - at}, mark);
        strbuf_putc(bytes, is_mark ? ' ' : text.data[at]);
        at += is_mark ? mark.size : 1;
    }
}

static void append_word_piece(strbuf *bytes, slice text) {
    size_t skipped = text.size > 2 && slice_starts_with(text, slice_of("##")) ? 2 : 0;
    if (!skipped) strbuf_puts(bytes, SPACE_MARK);
    strbuf_append(bytes, text.data + skipped, text.size - skipped);
}

/* This uses up the table's texts. */
static keel_status write_pieces(vocab_job *job, keel_error *err) {
    piece_table *pieces = &job->pieces;
    strbuf bytes = {0};
    for (size_t id = 0; id < pieces->count; id++) {
        size_t start = bytes.size;
        if (pieces->types[id] == PIECE_ABSENT) {
            strbuf_printf(&bytes, "[PAD%zu]", id);
            pieces->types[id] = PIECE_UNUSED;
            pieces->scores[id] = padding_score;
        } else if (pieces->types[id] == PIECE_USER_DEFINED && !job->is_byte_level) {
            append_with_spaces(&bytes, pieces->texts[id]);
        } else if (pieces->types[id] == PIECE_NORMAL && job->is_wordpiece) {
            append_word_piece(&bytes, pieces->texts[id]);
        } else {
            strbuf_append(&bytes, pieces->texts[id].data, pieces->texts[id].size);
        }
        pieces->texts[id].size = bytes.size - start;
    }
    bool failed = bytes.failed;
    if (!failed)
        add_joined_strings(job->writer, "tokenizer.ggml.tokens", &bytes, pieces->texts,
                           pieces->count);
    strbuf_free(&bytes);
    if (failed) return FAIL_MEMORY(err, "the vocabulary");
    if (!job->is_byte_level && !job->is_wordpiece)
        gguf_add_array(job->writer, "tokenizer.ggml.scores", GGUF_F32, pieces->scores,
                       pieces->count);
    gguf_add_array(job->writer, "tokenizer.ggml.token_type", GGUF_I32, pieces->types,
                   pieces->count);
    return KEEL_OK;
}

static keel_status convert(vocab_job *job, keel_error *err) {
    piece_table *pieces = &job->pieces;
    pieces->texts = NEW_ARRAY(slice, pieces->count);
    pieces->scores = NEW_ARRAY(float, pieces->count);
    pieces->types = NEW_ARRAY(int32_t, pieces->count);
    if (!pieces->texts || !pieces->scores || !pieces->types)
        return FAIL_MEMORY(err, "the vocabulary");
    TRY(folder_read_json(job->folder, TOKENIZER_CONFIG_FILE, &job->settings, err));
    TRY(folder_read_json(job->folder, SPECIAL_TOKENS_FILE, &job->special_tokens, err));
    TRY(folder_read_json(job->folder, ADDED_TOKENS_FILE, &job->added_tokens, err));
    TRY(folder_read_json(job->folder, GENERATION_CONFIG_FILE, &job->generation, err));
    TRY(chat_templates_convert(job->folder, job->settings, job->writer, err));
    /* By far the largest comes last, so that a fault in the others is found at once. */
    TRY(folder_read_json(job->folder, TOKENIZER_FILE, &job->tokenizer, err));
    TRY(read_base_pieces(job, err));
    TRY(read_added_tokens(job, err));
    TRY(index_pieces(job, err));
    TRY(write_special_tokens(job, err));
    return write_pieces(job, err);
}

keel_status vocab_convert(const char *folder, const json_t *config, size_t size,
                          gguf_writer *writer, keel_error *err) {
    vocab_job job = {.folder = folder, .config = config, .pieces.count = size, .writer = writer};
    keel_status status = convert(&job, err);
    name_map_free(&job.ids);
    mem_free(job.pieces.texts);
    mem_free(job.pieces.scores);
    mem_free(job.pieces.types);
    file_map_close(&job.sentencepiece);
    json_decref(job.tokenizer);
    json_decref(job.settings);
    json_decref(job.special_tokens);
    json_decref(job.added_tokens);
    json_decref(job.generation);
    return status;
}
