/* What the fuzz targets share. Each defines fuzz_one. */
#pragma once

#include <jansson.h>

#include "gguf/writer.h"
#include "text/grammar.h"

void fuzz_one(slice input);

/* Every call's error goes here. */
extern keel_error last_error;

_Noreturn void fuzz_fail(const char *file, int line, const char *what);
#define MUST(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
#define MUST_PASS(call) MUST((call) == KEEL_OK)

/* Whether a call succeeded. A failure must have a printable cause and remedy, and may be neither
 * internal nor for want of memory. */
bool passed(keel_status status);

/* Takes what comes before the next `separator` off `rest`, or all of it. */
slice take_until(slice *rest, const char *separator);
uint8_t take_byte(slice *rest); /* zero if there is none */

/* A copy with nothing after it, so that the sanitizer sees a read past its end. */
slice exact_copy(slice bytes);
void free_copy(slice copy);

json_t *load_json(slice text); /* NULL if it is not JSON */

/* Files are kept in memory, as exact copies, until the input is done with. FOLDER is the only
 * folder. */
#define FOLDER "folder"
void put_file(slice path, slice contents);
void remove_files(void);

/* A header alone gets the length and the data that go with it, which mutation would seldom find. */
void append_safetensors(slice header, strbuf *file);

/* The first line is "llama", or a pre-tokenizer's name, with "!" before it to leave out the tokens
 * of single bytes. Each other line is a token after its type's digit, a merge after "m", or the
 * name of a key after "k" and a byte for its value. NULL if the vocabulary is refused. */
tokenizer *tokenizer_of_lines(slice lines);

/* Has every byte, a few longer pieces, and the control tokens of chats and tool calls. */
const tokenizer *chat_tokenizer(void);

/* Encodes and decodes `text` with each option. If `is_lossless`, it must come back as it was. */
void check_tokenizer(const tokenizer *tok, slice text, bool is_lossless);

/* Generates with chat_tokenizer under a grammar, following `guide` where that is allowed, and then
 * heads for an end. Returns whether it reached one. */
bool walk_grammar(const grammar *rules, matcher_options options, slice guide, token_list *tokens);

/* The text must be JSON in which no key repeats, and obey the keywords of `schema` that need no
 * pattern or reference. */
void check_json(slice text, const json_t *schema);
