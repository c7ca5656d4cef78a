/* The table of routes. server.c puts each behind the same guards and limits. */
#pragma once

#include "server/call.h"

enum {
    USES_MODEL = 1 << 0, /* call_use_model comes first */
    NEEDS_NO_KEY = 1 << 1,
    IGNORES_FIELDS = 1 << 2, /* so those that it leaves unread are not logged */
    USES_ANY_MODEL = 1 << 3, /* call_use_any_model comes first */
    NEEDS_MUSIC = 1 << 4,
    READS_OWN_BODY = 1 << 5, /* which is not read into the call's fields */
    TAKES_UPLOADS = 1 << 6,  /* submission_begin comes before the body */
    SUBMITS = NEEDS_MUSIC | READS_OWN_BODY | TAKES_UPLOADS,
};

typedef struct {
    const char *method, *path; /* a * at the end stands for any rest */
    route *handler;            /* NULL for a route of other servers that keel lacks */
    unsigned traits;
} route_row;

/* A row for the path, with that method if there is one; or NULL. Sets `operand` for a *. */
const route_row *route_find(const char *method, const char *path, const char **operand);

/* That of the dialect which the path belongs to. */
error_form *route_error_form(const char *path);

error_form responses_error, anthropic_error, ollama_error;

route route_chat, route_text_completion, route_models, route_model;
route route_completion, route_infill, route_tokenize, route_detokenize, route_apply_template;
route route_responses, route_get_response, route_delete_response, route_input_tokens;
route route_messages, route_count_tokens;
route route_ollama_chat, route_ollama_generate;
route route_ollama_tags, route_ollama_show, route_ollama_ps, route_ollama_version;
route route_embeddings, route_llama_embedding, route_ollama_embed, route_ollama_embeddings;
route route_rerank;
route route_music_lm, route_music_synth, route_music_understand, route_music_vae, route_music_make;
route route_music_job, route_music_jobs;
route route_music_takes, route_music_take, route_music_change, route_music_upload;
route route_health, route_props, route_metrics, route_load, route_unload;
