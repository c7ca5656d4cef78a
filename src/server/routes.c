#include "server/routes.h"

static const route_row routes[] = {
    /* OpenAI's */
    {"POST", "/chat/completions", route_chat, USES_MODEL},
    {"POST", "/v1/chat/completions", route_chat, USES_MODEL},
    {"POST", "/v1/completions", route_text_completion, USES_MODEL},
    {"POST", "/v1/embeddings", route_embeddings, USES_ANY_MODEL},
    {"GET", "/models", route_models, 0},
    {"GET", "/v1/models", route_models, 0},
    {"GET", "/v1/models/*", route_model, 0},
    {"POST", "/responses", route_responses, USES_MODEL},
    {"POST", "/v1/responses", route_responses, USES_MODEL},
    {"POST", "/v1/responses/input_tokens", route_input_tokens, USES_MODEL | IGNORES_FIELDS},
    {.path = "/v1/responses/compact"}, /* lacking, and no id */
    {"GET", "/v1/responses/*", route_get_response, 0},
    {"DELETE", "/v1/responses/*", route_delete_response, 0},
    /* Anthropic's */
    {"POST", "/v1/messages", route_messages, USES_MODEL},
    {"POST", "/v1/messages/count_tokens", route_count_tokens, USES_MODEL | IGNORES_FIELDS},
    /* Ollama's */
    {"POST", "/api/chat", route_ollama_chat, 0},
    {"POST", "/api/generate", route_ollama_generate, 0},
    {"POST", "/api/embed", route_ollama_embed, USES_ANY_MODEL},
    {"POST", "/api/embeddings", route_ollama_embeddings, USES_ANY_MODEL},
    {"POST", "/api/show", route_ollama_show, IGNORES_FIELDS},
    {"GET", "/api/tags", route_ollama_tags, 0},
    {"GET", "/api/ps", route_ollama_ps, 0},
    {"GET", "/api/version", route_ollama_version, 0},
    /* llama-server's */
    {"POST", "/completion", route_completion, USES_MODEL},
    {"POST", "/completions", route_completion, USES_MODEL},
    {"POST", "/infill", route_infill, USES_MODEL},
    {"POST", "/embedding", route_llama_embedding, USES_ANY_MODEL},
    {"POST", "/embeddings", route_llama_embedding, USES_ANY_MODEL},
    {"POST", "/rerank", route_rerank, USES_ANY_MODEL},
    {"POST", "/reranking", route_rerank, USES_ANY_MODEL},
    {"POST", "/v1/rerank", route_rerank, USES_ANY_MODEL},
    {"POST", "/v1/reranking", route_rerank, USES_ANY_MODEL},
    {"POST", "/tokenize", route_tokenize, USES_ANY_MODEL},
    {"POST", "/detokenize", route_detokenize, USES_ANY_MODEL},
    {"POST", "/apply-template", route_apply_template, USES_MODEL | IGNORES_FIELDS},
    {"POST", "/models/load", route_load, 0},
    {"POST", "/models/unload", route_unload, 0},
    {"GET", "/health", route_health, NEEDS_NO_KEY},
    {"GET", "/v1/health", route_health, NEEDS_NO_KEY},
    {"GET", "/props", route_props, 0},
    {"GET", "/metrics", route_metrics, 0},
    /* acestep.cpp's and minimaxmusic.cpp's */
    {"POST", "/lm", route_music_lm, SUBMITS},
    {"POST", "/synth", route_music_synth, SUBMITS},
    {"POST", "/understand", route_music_understand, SUBMITS},
    {"POST", "/vae", route_music_vae, SUBMITS},
    {"GET", "/job", route_music_job, NEEDS_MUSIC},
    {"POST", "/job", route_music_job, NEEDS_MUSIC | READS_OWN_BODY},
    {"DELETE", "/job", route_music_job, NEEDS_MUSIC},
    /* The studio page's */
    {"GET", "/jobs", route_music_jobs, NEEDS_MUSIC},
    {"GET", "/takes", route_music_takes, NEEDS_MUSIC},
    {"POST", "/takes", route_music_make, SUBMITS},
    {"GET", "/takes/*", route_music_take, NEEDS_MUSIC},
    {"POST", "/takes/*", route_music_change, NEEDS_MUSIC},
    {"DELETE", "/takes/*", route_music_change, NEEDS_MUSIC},
    {"POST", "/uploads", route_music_upload, SUBMITS},
    /* Those that keel lacks */
    {.path = "/logs"},
    {.path = "/slots"},
    {.path = "/lora-adapters"},
    {.path = "/api/pull"},
    {.path = "/api/push"},
    {.path = "/api/create"},
    {.path = "/api/copy"},
    {.path = "/api/delete"},
};

static bool matches(const route_row *row, const char *path, const char **operand) {
    slice pattern = slice_of(row->path), given = slice_of(path);
    if (slice_ends_with(pattern, slice_of("*"))) {
        pattern.size--;
        if (!slice_starts_with(given, pattern) || given.size == pattern.size) return false;
        *operand = path + pattern.size;
        return true;
    }
    if (slice_ends_with(given, slice_of("/"))) given.size--;
    return slice_equal(given, pattern);
}

const route_row *route_find(const char *method, const char *path, const char **operand) {
    const route_row *found = NULL;
    *operand = NULL;
    for (const route_row *row = routes; row < routes + COUNT_OF(routes); row++) {
        if (found && strcmp(row->path, found->path) != 0) break;
        if (!matches(row, path, operand)) continue;
        if (!found || strcmp(row->method, method) == 0) found = row;
    }
    return found;
}

error_form *route_error_form(const char *path) {
    static const struct {
        const char *start;
        error_form *form;
    } dialects[] = {{"/responses", responses_error},
                    {"/v1/responses", responses_error},
                    {"/v1/messages", anthropic_error},
                    {"/api/", ollama_error}};
    for (size_t i = 0; i < COUNT_OF(dialects); i++)
        if (slice_starts_with(slice_of(path), slice_of(dialects[i].start))) return dialects[i].form;
    /* acestep.cpp's errors have the same form as Ollama's. */
    const char *operand;
    const route_row *row = route_find("GET", path, &operand);
    return row && (row->traits & NEEDS_MUSIC) ? ollama_error : openai_error;
}
