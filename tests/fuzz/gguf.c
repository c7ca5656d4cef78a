/* A GGUF file, or two shards with "=shard=" between them. */
#include "fuzz/support/fuzz.h"
#include "hub/convert.h"
#include "model/model.h"
#include "os/file.h"
#include "quant/types.h"
#include "text/chat.h"

static void read_values(const gguf_file *file) {
    for (size_t i = 0; i < gguf_value_count(file); i++) {
        const gguf_value *value = gguf_value_at(file, i);
        MUST(gguf_format_value(value).text[0]);
        size_t position = 0;
        for (size_t item = 0; item < value->count; item++)
            if (value->kind == GGUF_STRING)
                gguf_next_string(value, &position);
            else
                gguf_number_at(value, item);
        MUST(value->kind != GGUF_STRING || position == value->bytes);
    }
}

static void read_tensors(const gguf_file *file) {
    for (size_t i = 0; i < gguf_tensor_count(file); i++) {
        const gguf_tensor *tensor = gguf_tensor_at(file, i);
        MUST((uintptr_t)tensor->data % 8 == 0);
        if (!passed(gguf_check_type(file, tensor, &last_error))) continue;
        MUST(type_row_bytes(tensor->type, tensor->weights) == tensor->bytes);
        float last[256];
        size_t count = MIN(tensor->weights, COUNT_OF(last));
        type_decode_row(tensor->type,
                        tensor->data + tensor->bytes - type_row_bytes(tensor->type, count), count,
                        last);
    }
}

static void read_model(const gguf_file *file) {
    model *m;
    if (!passed(model_open(file, &m, &last_error))) return;
    passed(model_check_weights(m, &last_error));
    model_close(m);
}

static void read_tokenizer(const gguf_file *file) {
    tokenizer *tok;
    chat_template *chat;
    if (!passed(tokenizer_load(file, &tok, &last_error))) return;
    check_tokenizer(tok, slice_of("<s>ab é\n\xff"), false);
    if (passed(chat_template_from_file(file, tok, &chat, &last_error))) chat_template_free(chat);
    tokenizer_free(tok);
}

/* What we write, we must read, with the same tensors. */
static void convert_file(const gguf_file *file) {
    const char *type = convert_type_at(gguf_total_bytes(file) % 16);
    convert_options options = {gguf_path(file), "out.gguf", type, .threads = 1};
    if (!passed(convert_model(&options, &last_error))) return;
    gguf_file *copy;
    MUST_PASS(gguf_open(options.output, &copy, &last_error));
    MUST(gguf_tensor_count(copy) == gguf_tensor_count(file));
    for (size_t i = 0; i < gguf_tensor_count(file); i++) {
        const gguf_tensor *before = gguf_tensor_at(file, i), *after = gguf_tensor_at(copy, i);
        MUST(slice_equal(before->name, after->name) && before->weights == after->weights);
    }
    gguf_close(copy);
}

/* Gives little more than is asked for, so that the header is cut in many places. */
static keel_status read_start(void *user, const char *path, size_t wanted, strbuf *start,
                              size_t *size, keel_error *err) {
    file_map map;
    (void)user;
    TRY(file_map_open(path, &map, err));
    *size = map.size;
    size_t end = MIN(wanted + start->size / 2, map.size);
    if (end) strbuf_append(start, map.data + start->size, end - start->size);
    file_map_close(&map);
    return KEEL_OK;
}

/* `file` is NULL if the whole file does not open. */
static void read_headers(const char *path, const gguf_file *file) {
    gguf_file *headers = NULL;
    passed(gguf_open_headers(path, &(gguf_source){read_start, NULL}, &headers, &last_error));
    MUST(!file || (headers && gguf_tensor_count(headers) == gguf_tensor_count(file) &&
                   gguf_value_count(headers) == gguf_value_count(file)));
    gguf_close(headers);
}

void fuzz_one(slice input) {
    const char *path = "model-00001-of-00002.gguf";
    put_file(slice_of(path), take_until(&input, "=shard="));
    if (input.size) put_file(slice_of("model-00002-of-00002.gguf"), input);
    gguf_file *file = NULL;
    passed(gguf_open(path, &file, &last_error));
    read_headers(path, file);
    if (!file) return;
    read_values(file);
    read_tensors(file);
    read_model(file);
    read_tokenizer(file);
    convert_file(file);
    gguf_close(file);
}
