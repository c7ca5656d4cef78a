/* A model's folder: each file is "\n==", its name, a line break and its contents. With no
 * config.json, only the tokenizer's files are converted. */
#include "fuzz/support/fuzz.h"
#include "hub/convert.h"
#include "hub/convert/config.h"
#include "hub/convert/vocab.h"
#include "model/model.h"

enum { MOST_FILES = 12, TOKEN_COUNT = 24 };

static void put_in_folder(slice name, slice contents) {
    strbuf path = {0}, file = {0};
    strbuf_printf(&path, FOLDER "/%.*s", SLICE_SHOWN(name));
    if (slice_ends_with(name, slice_of(".safetensors")) &&
        slice_starts_with(contents, slice_of("{")))
        append_safetensors(contents, &file);
    else
        strbuf_append(&file, contents.data, contents.size);
    put_file(strbuf_slice(&path), strbuf_slice(&file));
    strbuf_free(&path);
    strbuf_free(&file);
}

static keel_status convert_tokenizer(const char *output) {
    gguf_writer *writer;
    MUST_PASS(gguf_writer_create(output, &writer, &last_error));
    keel_status status = vocab_convert(FOLDER, NULL, TOKEN_COUNT, writer, &last_error);
    if (status == KEEL_OK) return gguf_writer_commit(writer, &last_error);
    gguf_writer_discard(writer);
    return status;
}

void fuzz_one(slice input) {
    for (size_t count = 0; input.size && count < MOST_FILES; count++) {
        slice contents = take_until(&input, "\n=="), name = take_until(&contents, "\n");
        put_in_folder(name, contents);
    }
    convert_options options = {FOLDER, "out.gguf", .threads = 1};
    bool has_model = folder_has(FOLDER, CONFIG_FILE);
    convert_options eyes = {FOLDER, "mmproj.gguf", .threads = 1, .projector = true};
    if (has_model) (void)passed(convert_model(&eyes, &last_error));
    if (!passed(has_model ? convert_model(&options, &last_error)
                          : convert_tokenizer(options.output)))
        return;
    gguf_file *file;
    MUST_PASS(gguf_open(options.output, &file, &last_error));
    tokenizer *tok;
    if (passed(tokenizer_load(file, &tok, &last_error))) {
        check_tokenizer(tok, slice_of("<s>ab a<|end|>"), false);
        tokenizer_free(tok);
    }
    model *m;
    if (has_model && passed(model_open(file, &m, &last_error))) model_close(m);
    gguf_close(file);
}
