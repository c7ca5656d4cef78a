#include "generate/pictures.h"

#include <nettle/base64.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "os/clock.h"
#include "text/json_text.h"
#include "text/json_values.h"

/* Small files can hold huge pictures, so a conversation has a limit of its own. */
#define MAX_PIXELS_IN_ALL ((uint64_t)16 * MAX_PICTURE_PIXELS)

#define DATA_START "data:;base64,"
#define MARKER_END "]"

typedef struct placed_tile {
    prompt_pictures *owner;
    const picture_tile *tile;
} placed_tile;

json_t *picture_part(slice file) {
    size_t start = strlen(DATA_START), size = start + BASE64_ENCODE_RAW_LENGTH(file.size);
    char *url = mem_alloc(size + 1, 1);
    if (!url) return NULL;
    memcpy(url, DATA_START, sizeof DATA_START);
    base64_encode_raw(url + start, file.size, (const uint8_t *)file.data);
    json_t *inner = with_field(json_object(), "url", json_stringn_nocheck(url, size));
    mem_free(url);
    return with_field(with_field(json_object(), "type", json_string("image_url")), "image_url",
                      inner);
}

json_t *text_part(json_t *text) {
    return with_field(with_field(json_object(), "type", json_string("text")), "text", text);
}

/* Taking them from the messages */

static bool is_picture(const json_t *part) {
    return slice_is(text_of(json_object_get(part, "type")), "image_url");
}

static bool has_pictures(const json_t *message) {
    const json_t *parts = json_object_get(message, "content");
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (is_picture(json_array_get(parts, i))) return true;
    return false;
}

static keel_status decode_url(slice url, picture *decoded, keel_error *err) {
    const char *mark = ";base64,";
    const char *at = url.size ? memmem(url.data, MIN(url.size, 256), mark, strlen(mark)) : NULL;
    if (!at || !slice_starts_with(url, slice_of("data:")))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "send the picture itself: data:image/png;base64,...",
                    "a picture's url must hold its data, since keel fetches no address and opens "
                    "no file that a request names");
    at += strlen(mark);
    size_t length = url.size - (size_t)(at - url.data), size;
    uint8_t *file = mem_alloc(BASE64_DECODE_LENGTH(length) + 1, 1);
    if (!file) return FAIL_MEMORY(err, "the picture");
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    keel_status status = base64_decode_update(&decoder, &size, file, length, at)
                             ? picture_decode((slice){(const char *)file, size}, decoded, err)
                             : FAIL(err, KEEL_ERROR_ARGUMENT, "encode the whole file as base64",
                                    "a picture's data is not base64");
    mem_free(file);
    return status;
}

static keel_status take_picture(prompt_pictures *p, const json_t *part, const prompt_bound *bound,
                                keel_error *err) {
    if (!p->eyes)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                    "send text only, or use a model that sees and give its projector with --mmproj",
                    "it holds a picture, but the model has no projector to see it with");
    if (p->count == MAX_PICTURES || p->pixels > MAX_PIXELS_IN_ALL)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "send fewer pictures, or smaller ones",
                    "the conversation is over the limit of %d pictures, or of %llu pixels in all",
                    MAX_PICTURES, (unsigned long long)MAX_PIXELS_IN_ALL);
    if (bound && p->tokens > bound->context)
        return FAIL(err, KEEL_ERROR_LIMIT, "send fewer pictures, or raise the context with -c",
                    "the pictures before it have %zu tokens, but the context holds %zu", p->tokens,
                    bound->context);
    if (!RESERVE(p->taken, p->capacity, p->count + 1)) return FAIL_MEMORY(err, "the picture");
    const json_t *url = json_object_get(part, "image_url");
    picture whole;
    TRY(decode_url(text_of(json_is_object(url) ? json_object_get(url, "url") : url), &whole, err));
    p->pixels += whole.width * whole.height;
    tiled_picture *cut = &p->taken[p->count++];
    keel_status status = vision_cut(p->eyes, &whole, cut, err);
    picture_free(&whole);
    for (size_t i = 0; i < cut->count; i++) p->tokens += cut->tiles[i].columns * cut->tiles[i].rows;
    return status;
}

/* Templates take a string from every role, and so the parts become one. */
static keel_status join_parts(prompt_pictures *p, const json_t *parts, const prompt_bound *bound,
                              strbuf *text, keel_error *err) {
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i), *words = json_object_get(part, "text");
        if (is_picture(part)) {
            strbuf_printf(text, "%s%zu" MARKER_END, p->marker, p->count);
            TRY(take_picture(p, part, bound, err));
        } else if (json_is_string(words)) {
            if (i && !is_picture(json_array_get(parts, i - 1))) strbuf_putc(text, '\n');
            strbuf_append(text, json_string_value(words), json_string_length(words));
        } else {
            return FAIL(err, KEEL_ERROR_UNSUPPORTED, "send text and pictures only",
                        "part %zu of its content is neither text nor a picture", i + 1);
        }
    }
    return text->failed ? FAIL_MEMORY(err, "a message") : KEEL_OK;
}

static keel_status mark_message(prompt_pictures *p, json_t *messages, size_t index,
                                const prompt_bound *bound, keel_error *err) {
    const json_t *message = json_array_get(messages, index);
    strbuf text = {0};
    keel_status status = join_parts(p, json_object_get(message, "content"), bound, &text, err);
    if (status == KEEL_OK && json_array_set_new(messages, index,
                                                with_field(json_duplicate(message), "content",
                                                           json_text(strbuf_slice(&text)))) != 0)
        status = FAIL_MEMORY(err, "a message");
    if (status != KEEL_OK) error_prefix(err, "message %zu", index + 1);
    strbuf_free(&text);
    return status;
}

keel_status pictures_take(prompt_pictures *p, vision *eyes, const json_t *messages,
                          const prompt_bound *bound, json_t **marked, keel_error *err) {
    *marked = NULL;
    p->eyes = eyes;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (!has_pictures(json_array_get(messages, i))) continue;
        if (!*marked) {
            /* No text can hold a marker that is drawn after it was written. */
            snprintf(p->marker, sizeof p->marker, "[%016llx ", (unsigned long long)fresh_bits());
            *marked = json_duplicate(messages);
        }
        if (!*marked) return FAIL_MEMORY(err, "the conversation");
        TRY(mark_message(p, *marked, i, bound, err));
    }
    return KEEL_OK;
}

/* Their tokens */

static keel_status encode_tile(void *user, const float **rows, keel_error *err) {
    const placed_tile *placed = user;
    prompt_pictures *p = placed->owner;
    if (p->encoded != placed->tile) {
        p->encoded = NULL;
        mem_free(p->rows);
        p->rows = NEW_ARRAY(float, placed->tile->columns * placed->tile->rows *
                                       vision_describe(p->eyes)->width);
        if (!p->rows) return FAIL_MEMORY(err, "the picture's embeddings");
        TRY(vision_encode(p->eyes, placed->tile, p->rows, err));
        p->encoded = placed->tile;
    }
    *rows = p->rows;
    return KEEL_OK;
}

/* The ids spell out a hash of the tile and the projector, 30 bits in each. */
static bool add_tile_tokens(const vision *eyes, const picture_tile *tile, token_list *tokens) {
    const uint64_t sizes[] = {tile->pixels.width, tile->pixels.height};
    uint32_t digest[SHA256_DIGEST_SIZE / sizeof(uint32_t)];
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, sizeof vision_describe(eyes)->digest, vision_describe(eyes)->digest);
    sha256_update(&hash, sizeof sizes, (const uint8_t *)sizes);
    sha256_update(&hash, 3 * sizes[0] * sizes[1], tile->pixels.rgb);
    sha256_digest(&hash, sizeof digest, (uint8_t *)digest);
    for (size_t i = 0; i < tile->columns * tile->rows; i++) {
        token_id id = NO_TOKEN - 1 - (token_id)(digest[i % COUNT_OF(digest)] >> 2);
        if (!token_list_append(tokens, &id, 1)) return false;
    }
    return true;
}

/* The prompt, as it is copied into the runs of text between tiles. */
typedef struct {
    prompt_pictures *p;
    const chat_template *chat;
    const tokenizer *vocab;
    const jinja_output *prompt;
    prompt_bound *bound;
    token_list *tokens;
    size_t next_typed;
    jinja_output run;
} splicer;

static bool copy_text(splicer *s, size_t start, size_t end) {
    const byte_range *typed = s->prompt->typed;
    size_t shift = s->run.text.size;
    while (s->next_typed < s->prompt->typed_count && typed[s->next_typed].end <= start)
        s->next_typed++;
    for (size_t i = s->next_typed; i < s->prompt->typed_count && typed[i].start < end; i++) {
        if (!RESERVE(s->run.typed, s->run.typed_capacity, s->run.typed_count + 1)) return false;
        s->run.typed[s->run.typed_count++] = (byte_range){
            MAX(typed[i].start, start) - start + shift, MIN(typed[i].end, end) - start + shift};
    }
    strbuf_append(&s->run.text, s->prompt->text.data + start, end - start);
    return true;
}

/* Idefics3's templates put a space after the role, unless a picture comes first. */
static void drop_template_space(jinja_output *run) {
    size_t size = run->text.size;
    bool is_typed = run->typed_count && run->typed[run->typed_count - 1].end == size;
    if (size && run->text.data[size - 1] == ' ' && !is_typed) strbuf_truncate(&run->text, size - 1);
}

static keel_status end_run(splicer *s, keel_error *err) {
    if (s->run.text.failed) return FAIL_MEMORY(err, "the prompt");
    encode_options options = {.parse_control = true,
                              .literals = s->run.typed,
                              .literal_count = s->run.typed_count,
                              .bound = s->bound};
    TRY(s->tokens->count
            ? tokenizer_encode(s->vocab, strbuf_slice(&s->run.text), options, s->tokens, err)
            : chat_encode(s->chat, &s->run, s->bound, s->tokens, err));
    strbuf_truncate(&s->run.text, 0);
    s->run.typed_count = 0;
    return KEEL_OK;
}

static keel_status add_picture(splicer *s, const tiled_picture *cut, keel_error *err) {
    prompt_pictures *p = s->p;
    drop_template_space(&s->run);
    for (const picture_tile *tile = cut->tiles; tile < cut->tiles + cut->count; tile++) {
        strbuf_printf(&s->run.text, "%s", tile->before);
        TRY(end_run(s, err));
        placed_tile *placed = &p->placed[p->spans.count];
        *placed = (placed_tile){p, tile};
        p->items[p->spans.count++] = (embedded_span){s->tokens->count, tile->columns * tile->rows,
                                                     tile->columns, encode_tile, placed};
        if (!add_tile_tokens(p->eyes, tile, s->tokens)) return FAIL_MEMORY(err, "the prompt");
    }
    strbuf_printf(&s->run.text, "%s", cut->after);
    return KEEL_OK;
}

static keel_status splice(splicer *s, keel_error *err) {
    const prompt_pictures *p = s->p;
    slice text = strbuf_slice(&s->prompt->text);
    size_t done = 0;
    for (size_t i = 0; i < p->count; i++) {
        char marker[64];
        size_t size = (size_t)snprintf(marker, sizeof marker, "%s%zu" MARKER_END, p->marker, i);
        const char *at = memmem(text.data + done, text.size - done, marker, size);
        if (!at)
            return FAIL(err, KEEL_ERROR_ARGUMENT, "put the picture in a user's message",
                        "the chat template leaves out picture %zu, or moves it", i + 1);
        if (!copy_text(s, done, (size_t)(at - text.data))) return FAIL_MEMORY(err, "the prompt");
        TRY(add_picture(s, &p->taken[i], err));
        done = (size_t)(at - text.data) + size;
    }
    return copy_text(s, done, text.size) ? end_run(s, err) : FAIL_MEMORY(err, "the prompt");
}

keel_status pictures_tokenize(prompt_pictures *p, const chat_template *chat, const tokenizer *vocab,
                              const jinja_output *prompt, prompt_bound *bound, token_list *tokens,
                              keel_error *err) {
    size_t tiles = 0;
    for (size_t i = 0; i < p->count; i++) tiles += p->taken[i].count;
    p->spans.items = p->items = NEW_ARRAY(embedded_span, tiles);
    p->placed = NEW_ARRAY(placed_tile, tiles);
    if (!p->items || !p->placed) return FAIL_MEMORY(err, "the prompt");
    splicer s = {.p = p, .chat = chat, .vocab = vocab, .prompt = prompt, .bound = bound};
    s.tokens = tokens;
    keel_status status = splice(&s, err);
    jinja_output_free(&s.run);
    return status;
}

void pictures_close(prompt_pictures *p) {
    for (size_t i = 0; i < p->count; i++) tiled_picture_free(&p->taken[i]);
    mem_free(p->taken);
    mem_free(p->items);
    mem_free(p->placed);
    mem_free(p->rows);
    *p = (prompt_pictures){0};
}
