/* keel embed: a line in, a vector out. Only a few batches of lines are in memory at a time. */
#include <errno.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/text_file.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/input.h"
#include "cli/load.h"
#include "cli/parse.h"
#include "os/terminal.h"
#include "text/utf8.h"

enum { BATCHES_AT_ONCE = 8, MAX_LINE_BYTES = 16 << 20 };

typedef struct {
    const cli_options *options;
    loaded_model loaded;
    FILE *source;
    const char *source_name;
    char mark[3]; /* UTF-16's, or empty */
    slice newline;
    embed_inputs inputs;
    strbuf text; /* a line that is read, or one that is printed */
    float *results;
    size_t result_capacity;
} embed_state;

static void append_vector(embed_state *s, size_t row) {
    const embedder_info *info = embedder_describe(s->loaded.embedder);
    const embed_flags *flags = &s->options->embed;
    size_t size = flags->dimensions ? (size_t)flags->dimensions : info->size;
    float *vector = s->results + row * info->size;
    bool is_score = info->pooling == POOLING_RANK;
    if (!is_score && info->pooling != POOLING_NONE)
        embedding_normalize(vector, size, (int)flags->norm);
    strbuf_puts(&s->text, is_score ? "" : "[");
    embedding_append(&s->text, vector, size);
    strbuf_puts(&s->text, is_score ? "" : "]");
}

static keel_status print_results(embed_state *s, keel_error *err) {
    embedder *e = s->loaded.embedder;
    const embedder_info *info = embedder_describe(e);
    if (!RESERVE(s->results, s->result_capacity, embedder_result_rows(e, &s->inputs) * info->size))
        return FAIL_MEMORY(err, "the embeddings");
    TRY(embedder_run(e, &s->inputs, (cancel_check){0}, s->results, err));
    for (size_t i = 0; i < s->inputs.count; i++) {
        const embed_input *input = &s->inputs.items[i];
        strbuf_truncate(&s->text, 0);
        if (info->pooling != POOLING_NONE) append_vector(s, i);
        for (size_t t = 0; info->pooling == POOLING_NONE && t < input->count; t++) {
            strbuf_putc(&s->text, t ? ',' : '[');
            append_vector(s, input->first + t);
        }
        strbuf_puts(&s->text, info->pooling == POOLING_NONE ? "]\n" : "\n");
        if (s->text.failed) return FAIL_MEMORY(err, "the embeddings");
        out_write(strbuf_slice(&s->text));
    }
    embed_inputs_clear(&s->inputs);
    return out_flush(err);
}

static keel_status add_text(embed_state *s, slice text, keel_error *err) {
    const char *query = s->options->embed.query;
    keel_status status =
        query ? embedder_add_pair(s->loaded.embedder, &s->inputs, slice_of(query), text, err)
              : embedder_add_text(s->loaded.embedder, &s->inputs, text, err);
    if (s->inputs.refused_length && !s->inputs.truncates)
        error_remedy(err, "split it, or add --truncate");
    return status;
}

/* No UTF-8 starts with either byte of UTF-16's mark. */
static void read_mark(embed_state *s) {
    int first = getc(s->source);
    s->newline = slice_of("\n");
    if (first != 0xff && first != 0xfe) {
        (void)ungetc(first, s->source);
        return;
    }
    s->mark[0] = (char)first;
    s->mark[1] = (char)getc(s->source);
    s->newline = (slice){first == 0xff ? "\n\0" : "\0\n", 2};
}

static bool ends_line(const embed_state *s) {
    return s->text.size % s->newline.size == 0 &&
           slice_ends_with(strbuf_slice(&s->text), s->newline);
}

/* Each line gets the file's mark, and is decoded alone. */
static keel_status read_line(embed_state *s, bool *has_line, keel_error *err) {
    strbuf *line = &s->text;
    strbuf_truncate(line, 0);
    strbuf_puts(line, s->mark);
    for (int byte; !line->failed && !ends_line(s) && (byte = getc(s->source)) != EOF;) {
        if (line->size > MAX_LINE_BYTES)
            return FAIL(err, KEEL_ERROR_LIMIT, "split it", "it is over %d MiB",
                        MAX_LINE_BYTES >> 20);
        strbuf_putc(line, (char)byte);
    }
    if (line->failed) return FAIL_MEMORY(err, "the line");
    if (ferror(s->source)) return FAIL(err, KEEL_ERROR_IO, "check the file", "%s", strerror(errno));
    TRY(text_file_decode("it", line, err));
    size_t valid = strnlen(strbuf_string(line), utf8_valid_size(strbuf_slice(line)));
    if (valid < line->size)
        return FAIL(err, KEEL_ERROR_FORMAT, "save it as UTF-8",
                    "it is not UTF-8 text: it has the byte 0x%02x", (uint8_t)line->data[valid]);
    *has_line = line->size > 0;
    for (const char *end = "\n\r"; *end; end++)
        if (line->size && line->data[line->size - 1] == *end) strbuf_truncate(line, line->size - 1);
    return KEEL_OK;
}

/* The lines before a bad one still get their vectors. */
static keel_status embed_lines(embed_state *s, keel_error *err) {
    size_t batch = (size_t)s->options->model.batch;
    bool is_typed = s->source == stdin && !stdin_is_redirected();
    size_t enough = batch == 1 || is_typed ? 1 : BATCHES_AT_ONCE * batch;
    read_mark(s);
    for (size_t number = 1;; number++) {
        bool has_line = false;
        keel_status status = read_line(s, &has_line, err);
        slice line = strbuf_slice(&s->text);
        if (has_line && number == 1 && feof(s->source) && strchr(strbuf_string(&s->text), '\r'))
            status = FAIL(err, KEEL_ERROR_FORMAT, "save it with LF or CRLF", "its lines end in CR");
        else if (has_line)
            status = add_text(s, line, err);
        if (status != KEEL_OK) error_prefix(err, "%s, line %zu", s->source_name, number);
        bool ends = status != KEEL_OK || !has_line;
        if (ends || s->inputs.tokens.count >= enough) TRY(print_results(s, err));
        if (ends) return status;
    }
}

static keel_status check_model(const embed_state *s, keel_error *err) {
    const embed_flags *flags = &s->options->embed;
    const embedder_info *info = embedder_describe(s->loaded.embedder);
    if (info->pooling == POOLING_RANK && !flags->query)
        return FAIL_USAGE(err, "give --query, to score each line", "the model is a reranker");
    if (info->pooling != POOLING_RANK && flags->query)
        return FAIL_USAGE(err, "use a reranker, or leave out --query", "the model gives no scores");
    if ((size_t)flags->dimensions > info->size)
        return FAIL_USAGE(err, "lower --dimensions", "the model's vectors have %zu numbers",
                          info->size);
    return KEEL_OK;
}

static keel_status embed(embed_state *s, keel_error *err) {
    const cli_options *options = s->options;
    const prompt_flags *prompt = &options->prompt;
    TRY(check_model_flags(options, err));
    if (prompt->text && prompt->file)
        return FAIL_USAGE(err, "give only one", "both -p and -f give a text");
    const char *path = prompt->file ? prompt->file : "-";
    s->source_name = input_name(path);
    s->source = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (!s->source)
        return FAIL(err, KEEL_ERROR_IO, "check the path", "cannot open %s: %s", path,
                    strerror(errno));
    s->loaded.use = ONLY_EMBEDS;
    TRY(load_model(options, &s->loaded, err));
    TRY(check_model(s, err));
    TRY(load_embedder(&options->model, engine_options_from(&options->model), &s->loaded, err));
    s->inputs.truncates = options->embed.truncates;
    if (!prompt->text) return embed_lines(s, err);
    if (add_text(s, slice_of(prompt->text), err) == KEEL_OK) return print_results(s, err);
    error_prefix(err, "the text");
    return err->status;
}

keel_status embed_main(const cli_options *options, keel_error *err) {
    embed_state s = {.options = options};
    keel_status status = embed(&s, err);
    if (s.source && s.source != stdin) (void)fclose(s.source);
    embed_inputs_free(&s.inputs);
    strbuf_free(&s.text);
    mem_free(s.results);
    unload(&s.loaded);
    return status;
}
