/* keel: an inference engine for GGUF models.
 *
 *     keel_model_open, keel_context_create, keel_submit, then keel_next
 *
 * Errors. A function that can fail returns a status and fills `err`, which may be NULL. Its other
 * results are then NULL or zero, with nothing to free. keel never prints or exits. It handles one
 * signal, SIGBUS, and only inside a call that reads a model's weights: see docs/guides/library.md.
 *
 * Ownership. keel keeps no pointer that it is given, except the log's. A result that is not const
 * is the caller's to free, with the function that is named beside it; freeing NULL does nothing. A
 * const result stays keel's.
 *
 * Threads. Any number may share a model. A context takes calls from one thread at a time, apart
 * from keel_interrupt, and different contexts may run at once. A context does not survive fork().
 *
 * Compatibility. A program that is built with this header works with every later libkeel. Zero a
 * struct that starts with `size`, and set that to its sizeof: zero is each field's default, and
 * later versions add fields at the end. The structs that keel returns may grow too, and enums may
 * gain values. */
#ifndef KEEL_H
#define KEEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef _WIN32
#define KEEL_API
#else
#define KEEL_API __attribute__((visibility("default")))
#endif

typedef enum keel_status {
    KEEL_OK = 0,
    KEEL_ERROR_ARGUMENT = 1,    /* a value that the caller chose is not allowed */
    KEEL_ERROR_IO = 2,          /* a file could not be read or written */
    KEEL_ERROR_FORMAT = 3,      /* an input is damaged, or is not what it should be */
    KEEL_ERROR_UNSUPPORTED = 4, /* an input is sound, but keel cannot run it */
    KEEL_ERROR_LIMIT = 5,       /* an input is past a stated limit */
    KEEL_ERROR_MEMORY = 6,
    KEEL_ERROR_DEVICE = 7,
    KEEL_ERROR_NUMERIC = 8, /* a NaN or an infinity */
    KEEL_ERROR_NETWORK = 9,
    KEEL_ERROR_CANCELLED = 10,
    KEEL_ERROR_INTERNAL = 11 /* a fault in keel */
} keel_status;

/* Owned by the caller, and filled by a function that fails. */
typedef struct keel_error {
    keel_status status;
    char cause[1020]; /* what failed, and why */
    char remedy[512]; /* what to do about it */
} keel_error;

/* "MAJOR.MINOR.PATCH" */
KEEL_API const char *keel_version(void);

/* For arrays of tokens, and for text. */
KEEL_API void keel_free(void *memory);

/* Logging and progress */

typedef enum keel_log_level {
    KEEL_LOG_WARNING = 0, /* such as a GPU that is not used, and why */
    KEEL_LOG_INFO = 1,
    KEEL_LOG_DEBUG = 2
} keel_log_level;

/* Gets one line, with no newline, on any thread. It must not call keel. */
typedef void keel_log_callback(void *user, keel_log_level level, const char *line);

/* For the whole process: call it while no other thread uses keel. NULL, as at first, is silence. */
KEEL_API void keel_set_log(keel_log_callback *callback, void *user);

/* Runs on the caller's thread. `total` is zero where it is unknown, as while a driver is probed.
 * Returning false ends the job with KEEL_ERROR_CANCELLED. */
typedef bool keel_progress_callback(void *user, const char *job, uint64_t done, uint64_t total);

/* Devices */

typedef struct keel_probe_options {
    size_t size;
    /* The keel program, in which each driver is met first, and HIP compiles. By default it is
     * looked for beside the library, and then on PATH. */
    const char *helper;
    keel_progress_callback *progress;
    void *progress_user;
} keel_probe_options;

/* No string is NULL. */
typedef struct keel_device {
    const char *name; /* "cpu", "cuda0", "hip0", "vulkan0" */
    const char *description;
    const char *kind;                 /* "cpu", "discrete", "integrated", "software" or "unknown" */
    const char *reason, *remedy;      /* why it is chosen or not; what to do if something failed */
    uint64_t total_bytes, free_bytes; /* zero if unknown */
    bool is_usable;
    bool is_chosen; /* by a context that names no devices */
} keel_device;

typedef struct keel_device_list keel_device_list;

/* Tests every device, in child processes. `options` may be NULL. */
KEEL_API keel_status keel_devices_probe(const keel_probe_options *options, keel_device_list **list,
                                        keel_error *err);
KEEL_API void keel_devices_free(keel_device_list *list);

/* NULL past the last, which is the CPU. It lasts as long as the list. */
KEEL_API const keel_device *keel_devices_get(const keel_device_list *list, size_t index);

/* Models and text */

typedef int32_t keel_token;
typedef struct keel_model keel_model;

/* Maps and checks a GGUF file, or any of its shards, and reads its vocabulary but not its weights.
 * The file may be replaced or deleted afterwards. Once it is written in place, calls that run the
 * model fail with KEEL_ERROR_IO. */
KEEL_API keel_status keel_model_open(const char *path, keel_model **model, keel_error *err);

/* The same, with a file that drafts for the model: a smaller model with the same vocabulary, or the
 * model's MTP block. `draft_path` may be NULL. */
KEEL_API keel_status keel_model_open_with_draft(const char *path, const char *draft_path,
                                                keel_model **model, keel_error *err);

/* Contexts keep what they need, so their model may be freed first. */
KEEL_API void keel_model_free(keel_model *model);

typedef struct keel_model_info {
    const char *architecture;
    size_t layers, trained_context;
    size_t vocab_size;   /* the values in a row of logits */
    keel_token bos, eos; /* or -1 */
} keel_model_info;

/* It lasts as long as the model. */
KEEL_API const keel_model_info *keel_model_describe(const keel_model *model);

enum keel_text_flag {
    KEEL_TEXT_ADD_SPECIAL = 1, /* in tokenizing: add BOS and EOS, if the model wants them */
    KEEL_TEXT_CONTROL = 2,     /* read, or write, control tokens as their text, such as <s> */
    KEEL_TEXT_PIECES = 4 /* in detokenizing a part of a text: keep a leading SentencePiece space */
};

/* Free `tokens` with keel_free. */
KEEL_API keel_status keel_tokenize(const keel_model *model, const char *text, size_t text_size,
                                   uint32_t flags, keel_token **tokens, size_t *count,
                                   keel_error *err);

/* `text` ends in a NUL, which `text_size` does not count. Free it with keel_free. */
KEEL_API keel_status keel_detokenize(const keel_model *model, const keel_token *tokens,
                                     size_t count, uint32_t flags, char **text, size_t *text_size,
                                     keel_error *err);

/* UTF-8. This struct never grows. */
typedef struct keel_message {
    const char *role; /* "system", "user" or "assistant" */
    const char *content;
} keel_message;

/* The bytes of a JPEG, PNG or WebP file. This struct never grows. */
typedef struct keel_picture {
    const void *data;
    size_t size;
    size_t message; /* the one of keel_chat.messages whose text it comes before, from 0 */
} keel_picture;

typedef struct keel_chat {
    size_t size;
    const keel_message *messages;
    size_t message_count;
    const char *template_source; /* Jinja, or a name such as "chatml"; by default the model's */
    const char *variables;       /* for the template, in JSON: {"enable_thinking": false} */
    /* More messages, after `messages`: a JSON array in OpenAI's form. Tool calls, their results and
     * earlier reasoning go here. */
    const char *messages_json;
    const char *tools; /* a JSON array in OpenAI's form */
    bool prefill;      /* a last message from the assistant is the start of the answer */
    /* "none" turns thinking off. Any other, such as "low", goes to the template. */
    const char *reasoning_effort;
    /* Only for generating, in a context with a projector. In messages_json a picture is OpenAI's
     * image_url part, with a data: URL. */
    const keel_picture *pictures;
    size_t picture_count;
} keel_chat;

/* The prompt for the assistant's next message. A control token that a message spells out stays
 * text, and a message that the template would leave out is an error. Free `tokens` with keel_free.
 */
KEEL_API keel_status keel_tokenize_chat(const keel_model *model, const keel_chat *chat,
                                        keel_token **tokens, size_t *count, keel_error *err);

/* Contexts */

typedef struct keel_context_options {
    size_t size;
    /* "cpu", or "cuda0,cuda1": these or an error. By default, the best that pass the probe. */
    const char *devices;
    const char *helper; /* as in keel_probe_options */
    size_t threads;     /* by default, one for each core */
    /* Tokens, in all sequences together. By default the most that fit, up to trained_context. */
    size_t context;
    size_t batch;     /* the most tokens in one step; by default 512 */
    size_t sequences; /* requests that run at once, while others wait; by default 1 */
    /* The last so many go to GPUs, the output counting as one more; SIZE_MAX for all. By default,
     * as many as fit. */
    size_t gpu_layers;
    size_t cpu_expert_layers;          /* the first so many keep their experts on the CPU */
    const char *key_type, *value_type; /* of the KV cache: "f16" by default, or as for -ctk */
    bool require_gpu;                  /* fail rather than run on the CPU alone */
    bool many_logits;                  /* take memory to make keel_logits fast for many rows */
    keel_progress_callback *progress;  /* of the probe, then of the weights in bytes */
    void *progress_user;
    /* Where drafts come from, as --spec-type takes it: "none", "ngram,draft-mtp". By default, all
     * that the model has. They change only the speed. */
    const char *draft_types;
    /* The path of the model's projector, which lets it see pictures. By default, any that is in the
     * model's own file; "" for none. */
    const char *projector;
    size_t picture_tokens; /* the most for one picture, as --image-max-tokens takes it */
} keel_context_options;

/* A model's weights on their devices, with a KV cache and a queue of requests. */
typedef struct keel_context keel_context;

/* Chooses devices, takes all the memory that the model will need, and loads the weights. `options`
 * may be NULL. */
KEEL_API keel_status keel_context_create(const keel_model *model,
                                         const keel_context_options *options,
                                         keel_context **context, keel_error *err);
KEEL_API void keel_context_free(keel_context *context);

typedef struct keel_context_info {
    const char *devices; /* the GPUs that hold layers, as the options name them; or "cpu" */
    size_t context, batch, sequences, gpu_layers;
} keel_context_info;

/* What was chosen. It lasts as long as the context. */
KEEL_API const keel_context_info *keel_context_describe(const keel_context *context);

/* Generation */

typedef struct keel_request {
    size_t size;
    const keel_token *prompt; /* a start of it that the KV cache holds is not computed again */
    size_t prompt_count;
    size_t max_tokens; /* by default, until an end token or the end of the context */
    bool is_message; /* the text starts a message, so it loses the space that SentencePiece adds */
    bool ignore_end; /* never pick an end token */
    /* llama.cpp's samplers. Zero turns each off, so by default the likeliest token is picked. */
    float temperature, top_p, min_p;
    uint32_t top_k;
    float repeat_penalty, frequency_penalty, presence_penalty;
    size_t repeat_last_n; /* the tokens that the penalties see; by default 64 */
    uint64_t seed;        /* used as given, so that a request repeats */
    /* At most one of these, which the text must then match: GBNF, or a JSON Schema. */
    const char *grammar, *json_schema;
    /* The answer ends before the first of these. Up to 64, each UTF-8 of up to 1024 bytes. */
    const char *const *stops;
    size_t stop_count;
    /* In place of `prompt`. The answer is then parted into reasoning, text and tool calls. */
    const keel_chat *chat;
    /* These need `chat`. */
    bool inline_reasoning; /* leave a think block in the text */
    bool single_call;      /* allow no more than one */
    /* "auto" by default, "none", "required", or the name of the tool that must be called. */
    const char *tool_choice;
} keel_request;

/* Sets the samplers as `keel run` does by default: to what the model's file recommends, and
 * otherwise to llama.cpp's defaults. Set `size` first, and any value of your own afterwards. A file
 * that recommends a sampler that keel lacks is KEEL_ERROR_UNSUPPORTED. */
KEEL_API keel_status keel_request_default_sampling(const keel_model *model, keel_request *request,
                                                   keel_error *err);

/* Queues a request, and computes nothing. `id`, which may be NULL, is never zero, or used twice by
 * one context. */
KEEL_API keel_status keel_submit(keel_context *context, const keel_request *request, uint64_t *id,
                                 keel_error *err);

typedef enum keel_finish {
    KEEL_FINISH_NOT_YET = 0,
    KEEL_FINISH_END_TOKEN = 1,
    KEEL_FINISH_MAX_TOKENS = 2,
    KEEL_FINISH_CONTEXT_FULL = 3,
    KEEL_FINISH_FAILED = 4, /* see `error`; other requests go on */
    KEEL_FINISH_STOP_STRING = 5,
    KEEL_FINISH_TOOL_CALLS = 6 /* the answer has calls, and all of them are whole */
} keel_finish;

/* A part of a tool call. This struct never grows. */
typedef struct keel_call_delta {
    size_t index;          /* of the call in its answer */
    const char *id, *name; /* the same in each part */
    const char *arguments; /* more of a JSON object, or "" */
} keel_call_delta;

/* One new token. A request ends with the event that has a reason. */
typedef struct keel_event {
    uint64_t request;
    keel_token token; /* -1 if the request failed */
    keel_finish finish;
    /* What the token adds to the text, and a NUL. It never ends inside a character, and is empty
     * for a control token. What may start a stop string or a call comes once that is known. */
    const char *text;
    size_t text_size;
    const float *logits;     /* that the token was picked from, before any sampler */
    const keel_error *error; /* NULL unless the request failed */
    /* What it adds to the reasoning, likewise, and to the tool calls. */
    const char *reasoning;
    size_t reasoning_size;
    const keel_call_delta *calls;
    size_t call_count;
    const char *stop; /* the stop string that ended the request, or NULL */
    /* At the end of a chat's answer, all of it as one JSON object, for `messages_json`. It does not
     * repeat a prefill. Otherwise, and after a failure, NULL. */
    const char *message;
    size_t drafted, drafts_accepted; /* tokens, in the request so far */
} keel_event;

/* Runs the queued requests together until one has a new token. `event` is NULL once all have ended,
 * and otherwise lasts until the next keel_next or keel_logits. A failure loses no request, so the
 * call may be repeated; but after KEEL_ERROR_DEVICE the context can only be freed. */
KEEL_API keel_status keel_next(keel_context *context, const keel_event **event, keel_error *err);

/* Ends a request, with no more events. One that has ended is ignored. */
KEEL_API void keel_cancel(keel_context *context, uint64_t id);

/* Makes a running keel_next or keel_logits return KEEL_ERROR_CANCELLED before its next step; or
 * else the next one to be called. Any thread, or a signal handler, may call it. */
KEEL_API void keel_interrupt(keel_context *context);

/* Writes the logits that follow each of the last `rows` tokens: rows times vocab_size floats. Work
 * on a start of `tokens` is reused as for a prompt. It is an error while a request is queued. A
 * failure may leave some rows written. */
KEEL_API keel_status keel_logits(keel_context *context, const keel_token *tokens, size_t count,
                                 size_t rows, float *logits, keel_error *err);

/* Embeddings and reranking */

typedef struct keel_embedder_options {
    size_t size;
    /* These are as in keel_context_options. */
    const char *devices, *helper;
    size_t threads, gpu_layers;
    bool require_gpu;
    size_t batch;        /* tokens that are computed together; by default 2048 */
    size_t max_tokens;   /* in one text; by default, and at most, what the model allows */
    const char *pooling; /* "mean", "cls" or "last"; by default the model's */
    keel_progress_callback *progress;
    void *progress_user;
} keel_embedder_options;

/* An embedding model or a reranker, loaded. Any number of threads may use one at the same time, and
 * their texts are computed together. */
typedef struct keel_embedder keel_embedder;

/* `options` may be NULL. The model may be freed before the embedder. */
KEEL_API keel_status keel_embedder_create(const keel_model *model,
                                          const keel_embedder_options *options,
                                          keel_embedder **embedder, keel_error *err);
KEEL_API void keel_embedder_free(keel_embedder *embedder);

typedef struct keel_embedder_info {
    const char *device; /* the GPU that holds layers, or "cpu" */
    size_t dimensions, max_tokens;
    bool is_reranker;
} keel_embedder_info;

/* It lasts as long as the embedder. */
KEEL_API const keel_embedder_info *keel_embedder_describe(const keel_embedder *embedder);

enum keel_embed_flag {
    KEEL_EMBED_TRUNCATE = 1, /* cut a text that is too long, which is otherwise KEEL_ERROR_LIMIT */
    KEEL_EMBED_UNNORMALIZED = 2 /* do not scale each vector to a length of 1 */
};

/* Writes `count` times `dimensions` floats. A failure may leave some written. */
KEEL_API keel_status keel_embed(keel_embedder *embedder, const char *const *texts, size_t count,
                                uint32_t flags, float *vectors, keel_error *err);

/* Writes a score for each document, in their order. A higher one answers the query better. */
KEEL_API keel_status keel_rerank(keel_embedder *embedder, const char *query,
                                 const char *const *documents, size_t count, uint32_t flags,
                                 float *scores, keel_error *err);

#ifdef __cplusplus
}
#endif

#endif
