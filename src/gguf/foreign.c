/* Recognizes the things that people give in place of a GGUF file. */
#include <ctype.h>
#include <strings.h>

#include "base/text_file.h"
#include "gguf/shard.h"

#define REMEDY_CONVERT \
    "run `keel convert FOLDER out.gguf` on the model's folder, or use -hf OWNER/REPO"
#define REMEDY_FETCH "use -hf OWNER/REPO, or download the file itself: "
#define REMEDY_NEWER "download a GGUF version of the model, or use -hf OWNER/REPO"
#define REMEDY_JOIN "if it is one piece of a file, join all the pieces in order with cat"

static const struct {
    const char *start, *what, *remedy;
} signatures[] = {
    {"lmgg", "a legacy GGML file", REMEDY_NEWER},
    {"fmgg", "a legacy GGMF file", REMEDY_NEWER},
    {"tjgg", "a legacy GGJT file", REMEDY_NEWER},
    {"algg", "a legacy GGLA LoRA adapter", "give the GGUF file of a whole model"},
    {"version https://git-lfs", "a Git LFS pointer",
     "run `git lfs pull` in its repository, or use -hf OWNER/REPO"},
    {"PK\3\4", "a zip archive or a PyTorch checkpoint",
     "unpack an archive; for a checkpoint, " REMEDY_NEWER},
    {"\x1f\x8b", "a gzip archive", "unpack it"},
};

static slice without_leading_space(slice text) {
    text = without_byte_order_mark(text);
    size_t at = 0;
    while (at < text.size && isspace((unsigned char)text.data[at])) at++;
    return (slice){text.data + at, text.size - at};
}

static bool is_web_page(slice text) {
    static const char *const tags[] = {"<!doctype", "<html", "<head", "<body", "<!--", "<?xml"};
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (text.size >= strlen(tags[i]) && strncasecmp(text.data, tags[i], strlen(tags[i])) == 0)
            return true;
    return false;
}

/* A 64-bit length, then that much JSON. */
static bool is_safetensors(slice contents) {
    return contents.size > 8 && memcmp(contents.data + 4, "\0\0\0\0{", 5) == 0;
}

/* Some publishers cut a file into NAME.gguf.part1of2 or NAME.gguf-split-a. These are not shards. */
static bool is_named_as_piece(const char *path) {
    const char *part = strstr(path, ".gguf.part");
    return (part && strstr(part, "of")) || strstr(path, ".gguf-split-");
}

const char *remedy_for_truncated(const char *path) {
    return is_named_as_piece(path) ? REMEDY_JOIN : "download it again, or finish the download";
}

static void explain(keel_error *err, const char *what, const char *remedy) {
    error_set(err, KEEL_ERROR_FORMAT, remedy, "this is %s, not a GGUF file", what);
}

void explain_foreign_file(const char *path, slice contents, keel_error *err) {
    slice text = without_leading_space((slice){contents.data, MIN(contents.size, 4 * KIB)});
    if (is_safetensors(contents)) {
        explain(err, "a safetensors file", REMEDY_CONVERT);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        if (!slice_starts_with(text, slice_of(signatures[i].start))) continue;
        explain(err, signatures[i].what, signatures[i].remedy);
        return;
    }
    if (is_web_page(text))
        explain(err, "a web page (HTML)", REMEDY_FETCH "its address has /resolve/, not /blob/");
    else
        error_set(err, KEEL_ERROR_FORMAT,
                  is_named_as_piece(path) ? REMEDY_JOIN : "check the path, or download it again",
                  "this is not a GGUF file: it does not start with \"" GGUF_MAGIC "\"");
}

static bool folder_has(const char *folder, const char *name) {
    strbuf path = {0};
    strbuf_printf(&path, "%s/%s", folder, name);
    bool found = !path.failed && file_exists(path.data);
    strbuf_free(&path);
    return found;
}

void explain_folder(const char *path, keel_error *err) {
    if (folder_has(path, "model.safetensors") || folder_has(path, "model.safetensors.index.json"))
        explain(err, "a folder of safetensors", REMEDY_CONVERT);
    else
        explain(err, "a folder", "give a .gguf file; for safetensors, " REMEDY_CONVERT);
}
