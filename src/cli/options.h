/* What a command line asks for. flags.c says which flag fills each field, and with what default. */
#pragma once

#include "hub/hub.h"
#include "runtime/options.h"

enum { MAX_LIST_ITEMS = 128, MAX_COMMAND_OPERANDS = 64, MAX_FLAGS = 512 };

typedef struct {
    int64_t items[MAX_LIST_ITEMS];
    size_t count;
} number_list;

typedef struct {
    const char *items[MAX_LIST_ITEMS];
    size_t count;
} text_list;

/* A flag's name without its dashes, or its LLAMA_ARG_ variable's; and its value. */
typedef struct {
    const char *name, *value;
} flag_setting;

/* As in llama.cpp. */
enum { GPU_LAYERS_AUTO = -1, GPU_LAYERS_ALL = -2 };
typedef enum { SPLIT_LAYERS, SPLIT_NONE, SPLIT_ROWS } split_mode;

typedef struct {
    const char *types, *path, *repository;
    int64_t most, least;
    double least_probability, acceptance;
} draft_flags;

typedef enum { SCALING_OWN, SCALING_NONE, SCALING_LINEAR, SCALING_YARN } scaling_choice;

/* A number that is not positive leaves the file's, except that the extrapolation may be zero. */
typedef struct {
    text_list keys, adapters, scaled_adapters;
    int64_t scaling; /* a scaling_choice */
    int64_t original_context;
    double rope_base, rope_scale, frequency_scale;
    double extrapolation, magnitude, beta_fast, beta_slow;
} adjust_flags;

typedef struct {
    const char *path, *repository, *file, *token, *device;
    const char *companions[COMPANION_COUNT]; /* the files that are stored with it, or NULL */
    bool offline, require_gpu;
    int64_t context, threads, batch, micro_batch;
    int64_t key_type, value_type; /* a tensor_type */
    int64_t gpu_layers, cpu_expert_layers;
    bool cpu_experts, cpu_kv, no_op_offload;
    int64_t expert_cache;
    override_list overrides;
    int64_t main_gpu;
    int64_t split; /* a split_mode */
    double tensor_split[MAX_GPUS];
    double rank_split[MAX_GPUS], rank_timeout; /* keel-mpi's */
    draft_flags draft;
    adjust_flags adjust;
    int64_t snapshots;
    const char *cache_folder;
    int64_t cache_size; /* MiB */
} model_flags;

typedef struct {
    const char *projector;
    bool is_blind, stays_on_cpu, convert;
    int64_t min_tokens, max_tokens;
    text_list files;
} picture_flags;

typedef struct {
    const char *text, *file;
    bool from_stdin, escape, no_bos, no_parse_special;
} prompt_flags;

typedef struct {
    const char *system, *system_file, *messages_file, *template_text, *template_file,
        *template_variables;
    int64_t reasoning; /* a reasoning_choice */
    bool raw, converse, single_turn, keep_reasoning;
} chat_flags;

typedef enum { REASONING_AUTO, REASONING_ON, REASONING_OFF } reasoning_choice;

typedef struct {
    int64_t max_tokens, seed, top_k, repeat_last_n;
    double temperature, top_p, min_p, repeat_penalty, presence_penalty, frequency_penalty;
    double typical_p, top_n_sigma, xtc_probability, xtc_threshold, dynatemp_range,
        dynatemp_exponent;
    double dry_multiplier, dry_base;
    int64_t dry_allowed_length, dry_last_n, reasoning_budget;
    text_list dry_breakers;
    const char *order, *order_letters, *budget_message;
    bool ignore_eos, show_special;
    text_list stops, biases;
} sampling_flags;

typedef struct {
    const char *grammar, *grammar_file, *schema, *schema_file;
} structure_flags;

enum { POOLING_OWN = -1 };

typedef struct {
    int64_t pooling; /* a pooling_kind, or POOLING_OWN */
    int64_t norm, dimensions;
    const char *query;
    bool embeds, reranks, truncates;
} embed_flags;

typedef struct {
    int64_t chunks;
    const char *base_file;
    bool divergence;
} perplexity_flags;

typedef enum { REPORT_MARKDOWN, REPORT_JSON, REPORT_JSON_LINES, REPORT_CSV } report_format;

typedef struct {
    number_list prompts, generations, pairs, depths, sequences;
    number_list threads, batches, micro_batches, key_types, value_types;
    number_list gpu_layers, cpu_expert_layers;
    int64_t repetitions;
    int64_t format; /* a report_format */
    bool no_warmup;
} bench_flags;

typedef struct {
    const char *host, *alias, *keys, *key_file, *origins, *hosts;
    int64_t port, sequences, queue, timeout, inline_reasoning;
    bool page, cache_prompt, prefill, suffix_first;
    const char *models_dir, *models_preset, *music_repository, *takes;
    int64_t models_max, sleep_idle_seconds;
    bool models_autoload;
} serve_flags;

typedef struct {
    const char *folder, *request, *lyrics, *output, *adapters, *source, *task, *reference;
    double duration;                           /* zero if not given */
    int64_t format;                            /* an audio_format */
    int64_t steps, lm_seed, songs, variations; /* 0, -1, 0 and 0 if not given */
    bool codes_only, no_lm, describe;
} music_flags;

typedef struct {
    const char *target, *tier, *only, *folder;
} kernel_flags;

typedef struct {
    const char *log, *root, *save;
} doctor_flags;

typedef struct {
    unsigned command;    /* its bit */
    const char *instead; /* a command that one of llama.cpp's flags asks for in its place */
    const char *operands[MAX_COMMAND_OPERANDS];
    size_t operand_count;
    bool given[MAX_FLAGS]; /* by flag_index */
    bool help, verbose, quiet, force;
    bool ids, show_count, json, check_tensors;
    model_flags model;
    picture_flags pictures;
    prompt_flags prompt;
    chat_flags chat;
    sampling_flags sampling;
    structure_flags structure;
    embed_flags embed;
    perplexity_flags perplexity;
    bench_flags bench;
    serve_flags serve;
    doctor_flags doctor;
    music_flags music;
    kernel_flags kernels;
} cli_options;
