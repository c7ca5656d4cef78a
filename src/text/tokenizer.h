/* Text to tokens and back, as a GGUF file's vocabulary describes. A tokenizer never changes once it
 * is loaded, so any number of threads may share one. To stream a reply, pass each token's piece
 * through a utf8_stream (text/utf8.h). */
#pragma once

#include "base/error.h"
#include "base/strbuf.h"
#include "gguf/gguf.h"
#include "text/token.h"

typedef struct tokenizer tokenizer;

/* Copies what it needs: `file` may be closed afterwards. */
keel_status tokenizer_load(const gguf_file *file, tokenizer **loaded, keel_error *err);

/* A byte-level BPE with no special tokens, from arrays of strings as a GGUF file stores them.
 * `rule` is a value of tokenizer.ggml.pre. */
keel_status tokenizer_load_lists(const gguf_value *tokens, const gguf_value *merges,
                                 const char *rule, tokenizer **loaded, keel_error *err);
void tokenizer_free(tokenizer *tok);

/* The values of tokenizer.ggml.token_type. */
typedef enum {
    TOKEN_UNDEFINED = 0,
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN = 2, /* <unk>; treated as a control token */
    TOKEN_CONTROL = 3,
    TOKEN_USER_DEFINED = 4, /* such as <think>: always found in text, and always shown */
    TOKEN_UNUSED = 5,
    TOKEN_BYTE = 6
} token_kind;

typedef struct {
    size_t vocab_size;
    token_id bos, eos; /* or NO_TOKEN */
    bool add_bos, add_eos;
    size_t pair_separators;     /* how many EOS stand between the two texts that a reranker takes */
    const token_id *end_tokens; /* all that end generation, in rising order */
    size_t end_token_count;
} tokenizer_info;

const tokenizer_info *tokenizer_describe(const tokenizer *tok);

/* The tokens that a sampler must never pick: those that the file suppresses, and with `ignore_end`
 * those that end generation. */
const token_id *tokenizer_banned(const tokenizer *tok, bool ignore_end, size_t *count);

/* A chat template by its name, such as "tool_use", or the default one for NULL. `data` is NULL if
 * the file has no such template. */
slice tokenizer_chat_template(const tokenizer *tok, const char *name);

/* The bytes from `start` up to, and without, `end`. */
typedef struct {
    size_t start, end;
} byte_range;

/* Spares the work on a prompt that is far too long. One serves all the parts of a prompt, or of
 * several. Short texts are never refused, so the caller still compares the count at the end. */
typedef struct {
    size_t context;
    size_t bytes;   /* of text, so far */
    size_t reached; /* after a refusal, a count past the context that the prompt has at least */
} prompt_bound;

typedef struct {
    /* Add BOS and EOS if the file asks for them, and the text does not start or end with them. */
    bool add_special;
    /* Read a control token's text as that token, unless it overlaps one of `literals`. */
    bool parse_control;
    bool continues;             /* other text comes before it, so SentencePiece adds no space */
    const byte_range *literals; /* in order, and not overlapping */
    size_t literal_count;
    prompt_bound *bound; /* or NULL */
} encode_options;

#define TOKENIZER_MAX_TEXT_SIZE GIB

/* Appends to `tokens`, or leaves them as they were. `text` may hold any bytes: those that no token
 * stands for become U+FFFD, or else <unk> or '?', with a warning in the log. */
keel_status tokenizer_encode(const tokenizer *tok, slice text, encode_options options,
                             token_list *tokens, keel_error *err);

/* The bytes that a token stands for, which may be part of a character. Empty for a control token
 * unless `show_control`, and for an id that is not in the vocabulary, such as NO_TOKEN. The few
 * control tokens that structure Gemma 4's, gpt-oss's and GLM's replies are always shown. */
slice tokenizer_piece(const tokenizer *tok, token_id id, bool show_control);

/* The same at the start of a text, where it loses the space that SentencePiece adds. */
slice tokenizer_first_piece(const tokenizer *tok, token_id id, bool show_control);

/* Appends the text that was encoded as `ids`: their pieces, less the space that SentencePiece adds
 * at the start and after a special token. */
void tokenizer_decode(const tokenizer *tok, const token_id *ids, size_t count, bool show_control,
                      strbuf *text);

/* The token that the file spells so, or NO_TOKEN. */
token_id tokenizer_find(const tokenizer *tok, const char *spelling);

/* TOKEN_UNDEFINED for an id that is not in the vocabulary. */
token_kind tokenizer_kind(const tokenizer *tok, token_id id);

bool tokenizer_is_end(const tokenizer *tok, token_id id);
