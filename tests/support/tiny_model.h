/* Tiny models with random weights, written to the scratch folder and opened on a device. */
#pragma once

#include "gguf/writer.h"
#include "runtime/engine.h"
#include "support/unit.h"

typedef enum {
    TINY_DENSE,     /* llama */
    TINY_EXPERTS,   /* llama, with a tensor for each expert */
    TINY_HYBRID,    /* lfm2, with a convolution in its first layer */
    TINY_WINDOWED,  /* gemma3, with one windowed layer and one that is not, and a tied output */
    TINY_RECURRENT, /* qwen35, with a delta rule in its first layer, and an MTP block */
    TINY_KINDS
} tiny_kind;

enum { TINY_VOCAB = 53, TINY_WINDOW = 40, TINY_CONTEXT = 8192 };

typedef struct {
    gguf_file *file;
    model *m;
    device_set devices;
    engine *e; /* NULL until tiny_start */
} tiny_model;

/* Writes one to the scratch folder. Without `add_words`, its vocabulary can spell a little JSON and
 * a tool call, and its chat template shows tools. */
test_path tiny_write(const char *name, tiny_kind kind, const char *damaged,
                     void (*add_words)(gguf_writer *writer));

/* On the reference device, and any GPUs that a test adds, which it closes too. The last weight of
 * the tensor named `damaged`, if any, is NaN. */
tiny_model tiny_open(tiny_kind kind, const char *damaged);

/* Moves it to a device from open_listed_device, which it takes over. */
void tiny_move_to(tiny_model *tiny, device *dev);
void tiny_close(tiny_model *tiny);

engine_options tiny_options(size_t context, size_t batch, size_t sequences);

/* Each makes the engine, in place of any before it. */
keel_status tiny_try(tiny_model *tiny, engine_options options, keel_error *err);
void tiny_start(tiny_model *tiny, engine_options options);

void tiny_prompt(uint64_t seed, token_id *tokens, size_t count);
