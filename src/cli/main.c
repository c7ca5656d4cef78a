#include "cli/completion.h"
#include "cli/console.h"
#include "cli/help.h"
#include "cli/manual.h"
#include "cli/model_file.h"
#include "cli/parse.h"
#include "cli/program.h"
#include "cli/settings.h"
#include "device/devices.h"
#include "os/terminal.h"

enum { EXIT_FAILED = 1, EXIT_USAGE = 2 };

#define MODEL_USAGE "(NAME | -m FILE | -hf OWNER/REPO)"

const command commands[] = {
    {"run", RUN, run_main, 2, MODEL_USAGE " [TEXT | -p TEXT | -f FILE] [FLAGS]",
     "answer a prompt, or chat", "-hf HuggingFaceTB/SmolLM2-135M-Instruct -p \"What is a keel?\"",
     "chat cli generate complete completion"},
    {"serve", SERVE, serve_main, 1, "[NAME | -m FILE | -hf OWNER/REPO] [FLAGS]",
     "serve one model or all of them, with a chat page", "-m model.gguf -c 32000 --port 8080",
     "server api http"},
    {"embed", EMBED, embed_main, 2, MODEL_USAGE " [TEXT | -p TEXT | -f FILE] [FLAGS]",
     "print a vector for each line of a text, or its score for a query",
     "-hf sentence-transformers/all-MiniLM-L6-v2 -f passages.txt", "embedding embeddings rerank"},
    {"list", LIST, list_main, 0, "[FLAGS]",
     "list the models on this machine, and whether each fits", "--json", "ls models tags"},
    {"pull", PULL, pull_main, MAX_COMMAND_OPERANDS, "OWNER/REPO[:QUANT]... [FLAGS]",
     "download models from Hugging Face", "HuggingFaceTB/SmolLM2-135M-Instruct",
     "download get fetch"},
    {"rm", REMOVE, remove_main, MAX_COMMAND_OPERANDS, "NAME...",
     "delete models that keel downloaded", "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0",
     "remove delete"},
    {"music", MUSIC, music_main, MAX_COMMAND_OPERANDS,
     "(--models DIR | -hf OWNER/REPO) (-p TEXT | --request FILE...) [-o FILE] [FLAGS]",
     "make a song with ACE-Step 1.5 or MiniMax Music 3",
     "--models models/ -p \"slow cello, rain\" --duration 60 -o song.mp3", "song audio synth"},
    {"tokenize", TOKENIZE, tokenize_main, 1, MODEL_USAGE " (-p TEXT | -f FILE | --stdin) [FLAGS]",
     "print the tokens of a text", "-m model.gguf -p \"Hello world\" --ids", "tokens encode"},
    {"perplexity", PERPLEXITY, perplexity_main, 1, MODEL_USAGE " -f FILE [FLAGS]",
     "measure how well a model predicts a text", "-m model.gguf -f wiki.test.raw --chunks 20",
     "ppl eval"},
    {"bench", BENCH, bench_main, 1, MODEL_USAGE " [FLAGS]", "measure prompt and generation speed",
     "-m model.gguf -p 512 -n 128 -d 0,4096 -o json", "benchmark"},
    {"inspect", INSPECT, inspect_main, 1, "(FILE | -hf OWNER/REPO) [FLAGS]",
     "show a file's metadata, tensors and memory needs", "model.gguf -c 32000 -ctk q8_0 -ctv q8_0",
     "show info dump"},
    {"convert", CONVERT, convert_main, 3, "INPUT OUTPUT [TYPE] [FLAGS]",
     "write a safetensors folder or a GGUF file as a GGUF file of some type",
     "SmolLM2-135M-Instruct/ smollm2.gguf Q4_K_M", "quantize quantise"},
    {"devices", DEVICES, devices_main, 0, "[--json]", "test the GPUs, and say which will be used",
     "--json", "gpus list-devices probe"},
    {"doctor", DOCTOR, doctor_main, 1, "[PROGRAM | LIBRARY | FOLDER] [FLAGS]",
     "say why any GPU program will fail here, and how to fix it", "build/bin/llama-server",
     "diagnose check troubleshoot"},
    {"kernels", KERNELS, kernels_main, 0, "--target CHIP -o DIR [-m FILE] [FLAGS]",
     "write the GPU code that keel would load for a chip", "--target gfx1032 -o kernels/",
     "compile ptx hsaco"},
};

const size_t command_count = COUNT_OF(commands);

const cluster_hooks *cluster;

/* What `make install` asks the program to write about itself. */
static const struct {
    const char *flag;
    void (*print)(void);
} documents[] = {{"--man", print_manual},
                 {"--completion-bash", print_bash_completion},
                 {"--completion-zsh", print_zsh_completion},
                 {"--completion-fish", print_fish_completion}};

static bool is_any(const char *word, const char *first, const char *second, const char *third) {
    return strcmp(word, first) == 0 || strcmp(word, second) == 0 || strcmp(word, third) == 0;
}

static keel_status dispatch(char *const *words, keel_error *err) {
    if (!words[0]) {
        print_overview();
        return KEEL_OK;
    }
    if (is_any(words[0], "--version", "-V", "version")) {
        out_printf("keel %s\n", keel_version());
        return KEEL_OK;
    }
    for (size_t i = 0; i < COUNT_OF(documents); i++) {
        if (strcmp(words[0], documents[i].flag) != 0) continue;
        documents[i].print();
        return KEEL_OK;
    }
    bool wants_help = is_any(words[0], "--help", "-h", "help");
    if (wants_help && !words[1]) return dispatch(words + 1, err);

    const command *chosen;
    static cli_options options;
    TRY(find_command(words[wants_help], &chosen, err));
    if (!wants_help) TRY(parse_options(chosen, words + 1, &options, err));
    if (wants_help || options.help) {
        print_command_help(chosen);
        return KEEL_OK;
    }
    if (options.instead) return dispatch((char *[]){(char *)options.instead, NULL}, err);
    console_set_level(options.verbose ? LOG_DEBUG : options.quiet ? LOG_WARNING : LOG_INFO);
    TRY(options_set_implied(&options, err));
    stored_list stored = {0};
    keel_status status = chosen->bit & MODEL ? resolve_model_name(&options, &stored, err) : KEEL_OK;
    if (status == KEEL_OK)
        status =
            cluster ? cluster->run_command(chosen, &options, err) : chosen->main(&options, err);
    stored_list_free(&stored);
    return status;
}

/* Signals keep their usual effects, so that the parent sees how a driver ended it. */
static int serve_probe(void) {
    keel_error err;
    if (devices_serve_probe(&err) == KEEL_OK) return 0;
    print_error(&err);
    return EXIT_USAGE;
}

int cli_main(int argc, char **argv) {
    if (!(argv = arguments_as_utf8(argv))) return EXIT_FAILED;
    if (argc == 2 && strcmp(argv[1], PROBE_ARGUMENT) == 0) return serve_probe();
    streams_prepare();
    signals_prepare("\nkeel: error: a model file shrank, or its disk failed, while it was in use\n"
                    "  let whatever is writing the file finish, then try again\n");
    console_set_level(LOG_INFO);
    keel_error err = {0};
    keel_status status = dispatch(argv + (argc > 0), &err);
    progress_end();
    if (status == KEEL_OK) status = out_flush(&err);
    if (interrupt_pending()) end_as_interrupted();
    if (out_is_closed()) end_as_broken_pipe();
    if (status == KEEL_OK) return 0;
    if (err.cause[0]) print_error(&err);
    return status == KEEL_ERROR_ARGUMENT ? EXIT_USAGE : EXIT_FAILED;
}
