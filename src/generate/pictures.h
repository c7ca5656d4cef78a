/* The pictures of one conversation, on their way into its prompt. A picture is a part of a
 * message's content, in OpenAI's form: {"type": "image_url", "image_url": {"url":
 * "data:;base64,..."}}.
 *
 *     pictures_take; render the messages that it gives; pictures_tokenize
 *
 * They are decoded at once, but encoded only when the engine needs their rows. */
#pragma once

#include "runtime/spans.h"
#include "text/chat.h"
#include "vision/vision.h"

enum { MAX_PICTURES = 256 };

/* Start from {0}, and close it even after a failure. It must not move. */
typedef struct {
    span_list spans;

    vision *eyes;
    char marker[32]; /* stands for a picture in the text, before its number */
    tiled_picture *taken;
    size_t count, capacity, tokens;
    uint64_t pixels;
    embedded_span *items;
    struct placed_tile *placed; /* for each span */
    float *rows;
    const picture_tile *encoded; /* whose rows those are */
} prompt_pictures;

/* If the messages have pictures, `marked` is a copy with a marker for each, and otherwise NULL.
 * `eyes` and `bound` may be NULL. */
keel_status pictures_take(prompt_pictures *p, vision *eyes, const json_t *messages,
                          const prompt_bound *bound, json_t **marked, keel_error *err);

/* As chat_encode, with each marker made into its picture's tokens. `tokens` starts empty. */
keel_status pictures_tokenize(prompt_pictures *p, const chat_template *chat, const tokenizer *vocab,
                              const jinja_output *prompt, prompt_bound *bound, token_list *tokens,
                              keel_error *err);

void pictures_close(prompt_pictures *p);

/* Parts of a message, or NULL if out of memory. The second takes over `text`, which may be NULL. */
json_t *picture_part(slice file);
json_t *text_part(json_t *text);
