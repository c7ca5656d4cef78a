/* What a user may choose about how a model runs. */
#pragma once

#include "base/error.h"
#include "base/log.h"
#include "device/devices.h"
#include "model/model.h"

enum { MAX_BATCH = 65536, MAX_SEQUENCES = 256, MAX_OVERRIDES = 128 };

#define MAX_SPLIT_PART 1e12
#define LAYERS_AUTO SIZE_MAX /* as many as fit */
#define LAYERS_ALL (SIZE_MAX - 1)

/* The output counts as a layer. */
static inline size_t offloadable_layers(const model_info *info) {
    return (size_t)info->layers + 1;
}

/* Each is as -ot takes it: rules "PATTERN=DEVICE", with commas or semicolons between them. */
typedef struct {
    const char *items[MAX_OVERRIDES];
    size_t count;
} override_list;

typedef struct {
    size_t layers;           /* the last so many go to the GPUs */
    double split[MAX_GPUS];  /* each GPU's part of those; all zero leaves that to keel */
    size_t cpu_experts;      /* the experts of so many of the first layers stay on the CPU */
    override_list overrides; /* these come before all the above */
    bool cpu_kv;             /* the KV cache stays on the CPU, and so does attention */
    bool require_gpu;        /* the CPU alone will not do */
    bool streams;            /* only keel sets it: see runtime/streaming.h */
} offload_options;

/* Where drafts come from, as bits. Those that the model cannot give are passed over. */
enum { DRAFT_NGRAM = 1, DRAFT_MTP = 2, DRAFT_MODEL = 4, DRAFT_ANY = 7 };

/* With its token, a draft fits in a page. */
enum { MAX_DRAFT = PAGE_TOKENS - 1 };

typedef struct {
    unsigned kinds;          /* zero for no drafts */
    float least_probability; /* a model's draft ends before a token that it finds less likely */
    /* A draft has from `least` to `most` tokens, or none. keel chooses between them. */
    size_t least, most;
    const model *m; /* for DRAFT_MODEL, or NULL; it outlives the engine */
    /* Only for benchmarks, since it changes the text: if not zero, each drafted token is taken to
     * be right with this probability. */
    double fixed_acceptance;
} draft_options;

struct network;
struct weight_set;

/* Shown a network's weights before they take memory, so that it may call weights_take_over. */
typedef struct {
    void (*make)(void *user, const struct network *net, struct weight_set *weights);
    void *user;
} weights_offer;

#define SNAPSHOTS_AUTO SIZE_MAX
#define EXPERT_CACHE_AUTO UINT64_MAX

typedef struct {
    size_t context;        /* tokens, in all sequences together; zero for the largest that fits */
    size_t batch;          /* the most tokens in one step */
    size_t stream_batch;   /* the same where experts are streamed to a GPU; zero for never */
    uint64_t expert_cache; /* the most bytes of a GPU that cache the CPU's experts */
    size_t sequences;      /* how many may be under way at once */
    tensor_type key_type, value_type; /* of the KV cache */
    bool many_logits; /* logits are wanted for more than each sequence's last token */
    bool in_step;     /* the commonest step has a token of every sequence, and not just one */
    bool quiet;       /* the caller reports where the layers went */
    uint64_t set_aside[MAX_GPUS + 1]; /* bytes that the caller needs on the CPU, then on each GPU */
    offload_options offload;
    draft_options draft;
    size_t snapshots;      /* of recurrent states and windows, kept so that prompts can be reused */
    size_t picture_tokens; /* the most in one span of embeddings; zero if there will be none */
    stage_range stage;     /* see runtime/pipeline.h */
    progress_handler progress; /* of loading the weights */
    weights_offer offer;
} engine_options;

/* The largest context, a batch of 512, one sequence, an F16 cache, and as many layers on GPUs as
 * fit. It has no drafts until draft.kinds is set. */
engine_options engine_defaults(void);

/* Whether it is an error for the CPU to do all the work. */
bool gpu_is_required(const device_set *devices, const engine_options *options);

/* Reads a name such as "f16" or "q8_0", in any case. */
keel_status kv_type_named(const char *name, tensor_type *type, keel_error *err);

/* Reads the list that llama.cpp's --spec-type takes, or "auto". */
keel_status draft_kinds_named(const char *list, unsigned *kinds, keel_error *err);

/* Of the kinds that are asked for, those that will be used. A draft model replaces an MTP block. */
unsigned usable_draft_kinds(const draft_options *options, const model_info *info);

keel_status engine_options_check(const engine_options *options, const model_info *info,
                                 keel_error *err);
