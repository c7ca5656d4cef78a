/* The stages after the language model: from a brief, and its codes or a recording, to audio. */
#pragma once

#include "music/acestep/conditioner.h"
#include "music/acestep/decoding.h"
#include "music/acestep/detokenizer.h"
#include "music/acestep/qwen.h"
#include "music/acestep/transformer.h"

typedef struct {
    ace_qwen text_encoder;
    ace_config config;
    ace_conditioner conditioner;
    ace_detokenizer detokenizer; /* {0} if there are no codes */
    ace_transformer transformer;
    lora *adapter; /* NULL, or set before it is opened */
    ace_decoder decoder;
    const ace_recordings *heard;
    size_t most_frames, most_lyric_rows; /* that the networks were built for */
} ace_synthesis;

/* Builds the networks for the longest song that the request could become. Start from {0}, and close
 * it even after a failure. */
keel_status ace_synthesis_open(ace_synthesis *s, const music_job *job,
                               const gguf_file *text_encoder, const gguf_file *transformer,
                               const gguf_file *vae, const ace_recordings *heard,
                               const ace_request *request, keel_error *err);
void ace_synthesis_close(ace_synthesis *s);

/* Checks each stage's memory, and the room on the disk. */
keel_status ace_synthesis_plan(ace_synthesis *s, const music_job *job, keel_error *err);

/* `songs` has a request for each of the job's, with its codes unless it is uncoded. The recordings
 * have been heard. */
keel_status ace_synthesize(ace_synthesis *s, const music_job *job, const ace_request *songs,
                           keel_error *err);
