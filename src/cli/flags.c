#include "cli/flags.h"

#include "music/audio.h"
#include "os/pool.h"
#include "runtime/options.h"

enum {
    GENERATE = RUN | SERVE,
    COMPUTE = GENERATE | PERPLEXITY | BENCH,
    ONE_CONTEXT = GENERATE | PERPLEXITY | INSPECT,
    MODEL = COMPUTE | TOKENIZE | INSPECT,
    ALL = MODEL | MUSIC | CONVERT | DEVICES,
    MAX_TOKENS = 1 << 24,
};

static const flag_choice cache_types[] = {
    {"f16", TYPE_F16}, {"q8_0", TYPE_Q8_0}, {"f32", TYPE_F32}, {0}};
static const flag_choice layer_words[] = {{"auto", GPU_LAYERS_AUTO}, {"all", GPU_LAYERS_ALL}, {0}};
static const flag_choice reasoning_choices[] = {
    {"on", REASONING_ON}, {"off", REASONING_OFF}, {"auto", REASONING_AUTO}, {0}};
static const flag_choice reasoning_formats[] = {
    {"auto", false}, {"deepseek", false}, {"none", true}, {0}};
static const flag_choice audio_formats[] = {{"mp3", AUDIO_MP3},
                                            {"wav16", AUDIO_WAV16},
                                            {"wav24", AUDIO_WAV24},
                                            {"wav32", AUDIO_WAV32},
                                            {0}};
static const flag_choice report_formats[] = {{"md", REPORT_MARKDOWN},
                                             {"json", REPORT_JSON},
                                             {"jsonl", REPORT_JSON_LINES},
                                             {"csv", REPORT_CSV},
                                             {0}};

#define FILLS(flag_kind, field) .kind = (flag_kind), .offset = offsetof(cli_options, field)
#define ON(field) FILLS(FLAG_ON, field)
#define OFF(field) FILLS(FLAG_OFF, field)
#define TEXT(field) FILLS(FLAG_TEXT, field)
#define RANGE(usual, low, high) .initial = (usual), .min = (low), .max = (high)
#define INTEGER(field, ...) FILLS(FLAG_INTEGER, field), RANGE(__VA_ARGS__)
#define INTEGERS(field, ...) FILLS(FLAG_INTEGERS, field), RANGE(__VA_ARGS__)
#define REAL(field, ...) FILLS(FLAG_REAL, field), RANGE(__VA_ARGS__)
#define CHOICE(field, usual, list) FILLS(FLAG_CHOICE, field), .initial = (usual), .choices = (list)
#define CHOICES(field, usual, list) \
    FILLS(FLAG_CHOICES, field), .initial = (usual), .choices = (list)
#define NO_EFFECT(why) .kind = FLAG_NO_EFFECT, .help = (why)
#define NOT_BUILT(remedy) .kind = FLAG_NOT_BUILT, .help = (remedy)

#define SPLIT(field) FILLS(FLAG_SPLIT, field), RANGE(NULL, 0, MAX_SPLIT_PART)
#define SAMPLERS "shape the sampling with --temp, --top-k, --top-p, --min-p and the penalties"

const flag flags[] = {
    /* The model */
    {"-m --model", "FILE", MODEL, TEXT(model.path), .help = "a GGUF file, or any of its shards"},
    {"-m --models", "DIR", MUSIC, TEXT(music.folder), .help = "a folder with one system's files"},
    {"-hf -hfr --hf-repo", "OWNER/REPO[:QUANT]", MODEL | MUSIC, TEXT(model.repository),
     .help = "a model on Hugging Face, downloaded once"},
    {"-hff --hf-file", "NAME", MODEL, TEXT(model.file), .help = "one file of that repository"},
    {"-hft --hf-token", "TOKEN", MODEL | MUSIC, TEXT(model.token),
     .help = "an access token, in place of HF_TOKEN"},
    {"--offline", NULL, MODEL | MUSIC, ON(model.offline),
     .help = "use only what is already downloaded"},
    {"-dev --device", "NAME,...", COMPUTE | INSPECT | MUSIC, TEXT(model.device),
     .help = "compute on these devices or fail: cpu, vulkan0 and so on"},
    {"--require-gpu", NULL, COMPUTE | INSPECT | MUSIC, ON(model.require_gpu),
     .help = "fail rather than compute on the CPU alone"},
    {"-ngl --gpu-layers --n-gpu-layers", "N", ONE_CONTEXT,
     INTEGER(model.gpu_layers, "auto", GPU_LAYERS_ALL, INT32_MAX), .choices = layer_words,
     .help = "put the last N layers on GPUs, the output counting as one"},
    {"-ngl --gpu-layers --n-gpu-layers", "N", MUSIC,
     INTEGER(model.gpu_layers, "auto", GPU_LAYERS_ALL, INT32_MAX), .choices = layer_words,
     .help = "put the last N layers of each network on GPUs"},
    {"-ts --tensor-split", "N,...", ONE_CONTEXT, SPLIT(model.tensor_split),
     .help = "each GPU's part of those layers, such as 3,1"},
    {"-cmoe --cpu-moe", NULL, COMPUTE | INSPECT, ON(model.cpu_experts),
     .help = "keep all experts on the CPU"},
    {"-ncmoe --n-cpu-moe", "N", ONE_CONTEXT, INTEGER(model.cpu_expert_layers, "0", 0, INT32_MAX),
     .help = "keep the experts of the first N layers on the CPU"},
    {"-c --ctx-size", "N", GENERATE | INSPECT, INTEGER(model.context, "0", 0, MAX_TOKENS),
     .help = "context in tokens; 0 is the largest that fits, up to the model's own"},
    {"-c --ctx-size", "N", PERPLEXITY, INTEGER(model.context, "512", 4, MAX_TOKENS),
     .help = "tokens in each chunk"},
    {"-t --threads", "N", ONE_CONTEXT | CONVERT | MUSIC,
     INTEGER(model.threads, "-1", -1, POOL_MAX_THREADS),
     .help = "threads; -1 is one for each usable core"},
    {"-b --batch-size", "N", ONE_CONTEXT, INTEGER(model.batch, "2048", 1, MAX_TOKENS),
     .help = "an upper bound on -ub"},
    {"-ub --ubatch-size", "N", ONE_CONTEXT, INTEGER(model.micro_batch, "512", 1, MAX_TOKENS),
     .help = "prompt tokens computed in one step"},
    {"-ctk --cache-type-k", "TYPE", ONE_CONTEXT, CHOICE(model.key_type, "f16", cache_types),
     .help = "type of the cached keys"},
    {"-ctv --cache-type-v", "TYPE", ONE_CONTEXT, CHOICE(model.value_type, "f16", cache_types),
     .help = "type of the cached values"},

    /* The text */
    {"-p --prompt", "TEXT", RUN | TOKENIZE | PERPLEXITY, TEXT(prompt.text), .help = "the text"},
    {"-f --file", "FILE", RUN | TOKENIZE | PERPLEXITY, TEXT(prompt.file),
     .help = "read the text from a file; - is standard input"},
    {"--stdin", NULL, TOKENIZE, ON(prompt.from_stdin), .help = "read the text from standard input"},
    {"-e --escape", NULL, RUN | TOKENIZE, ON(prompt.escape), .initial = "on",
     .help = "expand \\n, \\r, \\t, \\', \\\", \\\\ and \\xHH in the text"},
    {"-e --escape", NULL, PERPLEXITY, ON(prompt.escape),
     .help = "expand escapes such as \\n in the text"},
    {"--no-escape", NULL, RUN | TOKENIZE | PERPLEXITY, OFF(prompt.escape),
     .help = "leave backslashes as they are"},

    /* keel run */
    {"-sys --system-prompt", "TEXT", RUN, TEXT(chat.system), .help = "the system message"},
    {"-sysf --system-prompt-file", "FILE", RUN, TEXT(chat.system_file),
     .help = "read the system message from a file"},
    {"--raw -no-cnv --no-conversation", NULL, RUN, ON(chat.raw),
     .help = "continue the text as given, with no chat template"},
    {"-cnv --conversation -i --interactive", NULL, RUN, ON(chat.converse),
     .help = "on a terminal, go on chatting after the prompt is answered"},
    {"-st --single-turn", NULL, RUN, ON(chat.single_turn), .help = "leave after one answer"},
    {"--chat-template-file", "FILE", GENERATE, TEXT(chat.template_file),
     .help = "a Jinja template, in place of the model's"},
    {"--chat-template-kwargs", "JSON", GENERATE, TEXT(chat.template_variables),
     .help = "an object of variables for the template"},
    {"-rea --reasoning", "MODE", GENERATE, CHOICE(chat.reasoning, "auto", reasoning_choices),
     .help = "the template's enable_thinking"},
    {"-n --predict --n-predict", "N", GENERATE, INTEGER(sampling.max_tokens, "-1", -2, INT32_MAX),
     .help = "most tokens in an answer; -1 is no limit"},
    {"-s --seed", "N", GENERATE, INTEGER(sampling.seed, "-1", -1, UINT32_MAX),
     .help = "seed for sampling; -1 is a random one"},
    {"--temp --temperature", "X", GENERATE, REAL(sampling.temperature, "0.8", 0, 1e6),
     .help = "temperature; 0 always takes the likeliest token"},
    {"--top-k", "N", GENERATE, INTEGER(sampling.top_k, "40", -1, INT32_MAX),
     .help = "keep the N likeliest tokens; 0 keeps all"},
    {"--top-p", "X", GENERATE, REAL(sampling.top_p, "0.95", 0, 1),
     .help = "keep the likeliest tokens up to this total; 1 keeps all"},
    {"--min-p", "X", GENERATE, REAL(sampling.min_p, "0.05", 0, 1),
     .help = "drop tokens below this share of the likeliest; 0 keeps all"},
    {"--repeat-penalty", "X", GENERATE, REAL(sampling.repeat_penalty, "1", 0.01, 100),
     .help = "penalty on recent tokens; 1 is none"},
    {"--repeat-last-n", "N", GENERATE, INTEGER(sampling.repeat_last_n, "64", -1, INT32_MAX),
     .help = "how many tokens count as recent; -1 is all"},
    {"--presence-penalty", "X", GENERATE, REAL(sampling.presence_penalty, "0", -100, 100),
     .help = "taken once from the logit of a recent token"},
    {"--frequency-penalty", "X", GENERATE, REAL(sampling.frequency_penalty, "0", -100, 100),
     .help = "taken from it for each recent use"},
    {"--ignore-eos", NULL, GENERATE, ON(sampling.ignore_eos),
     .help = "never pick a token that ends the answer"},
    {"-sp --special", NULL, GENERATE, ON(sampling.show_special),
     .help = "print control tokens too"},
    {"--grammar", "GBNF", GENERATE, TEXT(structure.grammar),
     .help = "a grammar that the answer matches"},
    {"--grammar-file", "FILE", GENERATE, TEXT(structure.grammar_file),
     .help = "read the grammar from a file"},
    {"-j --json-schema", "JSON", GENERATE, TEXT(structure.schema),
     .help = "a JSON Schema that the answer satisfies; {} is any JSON"},
    {"-jf --json-schema-file", "FILE", GENERATE, TEXT(structure.schema_file),
     .help = "read the schema from a file"},

    /* keel serve */
    {"--host", "HOST", SERVE, TEXT(serve.host), .initial = "127.0.0.1",
     .help = "the address to listen on"},
    {"--port", "N", SERVE, INTEGER(serve.port, "8080", 0, UINT16_MAX),
     .help = "the port to listen on; 0 is any that is free"},
    {"-np --parallel", "N", SERVE, INTEGER(serve.sequences, "-1", -1, MAX_SEQUENCES),
     .help = "requests that run at once, sharing the context; -1 is 8"},
    {"--max-queue", "N", SERVE, INTEGER(serve.queue, "128", 0, 400),
     .help = "requests that may wait beside them"},
    {"-to --timeout", "N", SERVE, INTEGER(serve.timeout, "600", 1, 1000000),
     .help = "seconds after which an idle connection is closed"},
    {"-a --alias", "NAME", SERVE, TEXT(serve.alias), .help = "the model's name in responses"},
    {"--api-key", "KEY,...", SERVE, TEXT(serve.keys),
     .help = "keys that clients must send, in place of LLAMA_API_KEY"},
    {"--api-key-file", "FILE", SERVE, TEXT(serve.key_file), .help = "more keys, one on each line"},
    {"--allow-origin", "ORIGIN,...", SERVE, TEXT(serve.origins),
     .help = "web pages that may call the server, such as http://localhost:3000; * is all"},
    {"--allow-host", "NAME,...", SERVE, TEXT(serve.hosts),
     .help = "more names that a server on loopback answers to, as behind a proxy"},
    {"--reasoning-format", "FORMAT", SERVE,
     CHOICE(serve.inline_reasoning, "auto", reasoning_formats),
     .help = "none leaves the reasoning in the content"},
    {"--cache-prompt", NULL, SERVE, ON(serve.cache_prompt), .initial = "on",
     .help = "reuse the start of a prompt that is in the cache"},
    {"--no-cache-prompt", NULL, SERVE, OFF(serve.cache_prompt),
     .help = "compute every prompt whole"},
    {"--prefill-assistant", NULL, SERVE, ON(serve.prefill), .initial = "on",
     .help = "go on from a last message that is the assistant's"},
    {"--no-prefill-assistant", NULL, SERVE, OFF(serve.prefill), .help = "answer after it instead"},
    {"--spm-infill", NULL, SERVE, ON(serve.suffix_first),
     .help = "put the suffix before the prefix in /infill"},
    {"--ui --webui", NULL, SERVE, ON(serve.page), .initial = "on", .help = "serve the chat page"},
    {"--no-ui --no-webui", NULL, SERVE, OFF(serve.page), .help = "serve only the API"},

    /* keel music */
    {"--request", "FILE", MUSIC, TEXT(music.request),
     .help = "a request in JSON, which the next four override; - is standard input"},
    {"-p --prompt --caption", "TEXT", MUSIC, TEXT(prompt.text), .help = "what the music is like"},
    {"--lyrics", "FILE", MUSIC, TEXT(music.lyrics), .help = "the words; - is standard input"},
    {"--duration", "SECONDS", MUSIC, REAL(music.duration, NULL, 0.04, 600),
     .help = "the song's length; for MiniMax, its greatest"},
    {"-s --seed", "N", MUSIC, INTEGER(sampling.seed, "-1", -1, UINT32_MAX),
     .help = "repeats a song; -1 is the request's, or a random one"},
    {"-o --output", "FILE", MUSIC, TEXT(music.output), .help = "a .wav or .mp3 file to write"},
    {"--format", "FORMAT", MUSIC, CHOICE(music.format, NULL, audio_formats),
     .help = "how the samples are stored"},
    {"--codes-only", NULL, MUSIC, ON(music.codes_only),
     .help = "stop after the language model, and write the completed request"},

    /* keel tokenize */
    {"--ids", NULL, TOKENIZE, ON(ids), .help = "print only the ids, as [1, 2, 3]"},
    {"--no-bos", NULL, TOKENIZE, ON(prompt.no_bos), .help = "add no BOS or EOS token"},
    {"--no-parse-special", NULL, TOKENIZE, ON(prompt.no_parse_special),
     .help = "take a typed control token as plain text"},
    {"--show-count", NULL, TOKENIZE, ON(show_count), .help = "print the number of tokens too"},

    /* keel perplexity */
    {"--chunks", "N", PERPLEXITY, INTEGER(perplexity.chunks, "-1", -1, INT32_MAX),
     .help = "most chunks to score; -1 is all"},
    {"--kl-divergence-base --save-all-logits", "FILE", PERPLEXITY, TEXT(perplexity.base_file),
     .help = "save the log probabilities there; with --kl-divergence, read them"},
    {"--kl-divergence", NULL, PERPLEXITY, ON(perplexity.divergence),
     .help = "compare this model with the saved log probabilities"},

    /* keel bench */
    {"-p --n-prompt", "N,...", BENCH, INTEGERS(bench.prompts, "512", 0, MAX_TOKENS),
     .help = "tokens in a prompt test; 0 is no such test"},
    {"-n --n-gen", "N,...", BENCH, INTEGERS(bench.generations, "128", 0, MAX_TOKENS),
     .help = "tokens in a generation test; 0 is no such test"},
    {"-pg", "P,N", BENCH, FILLS(FLAG_PAIR, bench.pairs), RANGE(NULL, 0, MAX_TOKENS),
     .help = "a test of a prompt followed by generation"},
    {"-d --n-depth", "N,...", BENCH, INTEGERS(bench.depths, "0", 0, MAX_TOKENS),
     .help = "tokens in the context before a test starts"},
    {"-npl", "N,...", BENCH, INTEGERS(bench.sequences, "1", 1, 256),
     .help = "sequences computed together; the speed is their total"},
    {"-t --threads", "N,...", BENCH, INTEGERS(bench.threads, "-1", -1, POOL_MAX_THREADS),
     .help = "threads; -1 is one for each usable core"},
    {"-b --batch-size", "N,...", BENCH, INTEGERS(bench.batches, "2048", 1, MAX_TOKENS),
     .help = "an upper bound on -ub"},
    {"-ub --ubatch-size", "N,...", BENCH, INTEGERS(bench.micro_batches, "512", 1, MAX_TOKENS),
     .help = "prompt tokens computed in one step"},
    {"-ctk --cache-type-k", "TYPE,...", BENCH, CHOICES(bench.key_types, "f16", cache_types),
     .help = "type of the cached keys"},
    {"-ctv --cache-type-v", "TYPE,...", BENCH, CHOICES(bench.value_types, "f16", cache_types),
     .help = "type of the cached values"},
    {"-ngl --gpu-layers --n-gpu-layers", "N,...", BENCH,
     INTEGERS(bench.gpu_layers, "auto", GPU_LAYERS_ALL, INT32_MAX), .choices = layer_words,
     .help = "put the last N layers on GPUs, the output counting as one"},
    {"-ts --tensor-split", "N/...", BENCH, SPLIT(model.tensor_split),
     .help = "each GPU's part of those layers, such as 3/1"},
    {"-ncmoe --n-cpu-moe", "N,...", BENCH, INTEGERS(bench.cpu_expert_layers, "0", 0, INT32_MAX),
     .help = "keep the experts of the first N layers on the CPU"},
    {"-r --repetitions", "N", BENCH, INTEGER(bench.repetitions, "5", 1, 10000),
     .help = "timed runs of each test"},
    {"--no-warmup", NULL, BENCH, ON(bench.no_warmup), .help = "skip the untimed first run"},
    {"-o --output", "FORMAT", BENCH, CHOICE(bench.format, "md", report_formats),
     .help = "format of the results"},

    /* keel inspect */
    {"--json", NULL, INSPECT | DEVICES, ON(json), .help = "print one JSON object"},
    {"--check-tensors", NULL, INSPECT, ON(check_tensors),
     .help = "read every weight, and look for NaNs"},

    {"-v --verbose --log-verbose", NULL, ALL, ON(verbose), .help = "say more on standard error"},
    {"--log-disable", NULL, ALL, ON(quiet), .help = "say only warnings and errors there"},
    {"-h --help --usage", NULL, ALL, ON(help), .help = "print this help"},

    /* llama.cpp's flags that ask for what keel does anyway, or that cannot change a result */
    {"-fa --flash-attn", "[on off auto 1 0 true false enabled disabled]", COMPUTE | INSPECT,
     NO_EFFECT("flash attention is keel's only attention"), .initial = "on auto 1 true enabled"},
    {"-sm --split-mode", "MODE", COMPUTE, NO_EFFECT("keel splits by layer; --device picks GPUs"),
     .initial = "layer"},
    {"-mg --main-gpu", "N", COMPUTE, NO_EFFECT("--device picks GPUs, and their order"),
     .initial = "0"},
    {"-ot --override-tensor", "VALUE", COMPUTE,
     NO_EFFECT("--cpu-moe and --n-cpu-moe keep experts on the CPU")},
    {"-fit --fit", "[on off]", COMPUTE, NO_EFFECT("keel fits what -ngl and -c leave open"),
     .initial = "on"},
    {"-fitt --fit-target -fitc --fit-ctx", "VALUE", COMPUTE, NO_EFFECT("give -ngl or -c instead")},
    {"-nkvo --no-kv-offload", "[0 1]", COMPUTE,
     NO_EFFECT("a layer's KV cache lies with the layer")},
    {"-kvo --kv-offload --op-offload -nopo --no-op-offload --no-host", "[0 1]", COMPUTE,
     NO_EFFECT(NULL)},
    {"-mmp --mmap", "[0 1]", COMPUTE, NO_EFFECT("keel always maps the file"), .initial = "1"},
    {"--no-mmap -dio --direct-io", "[0 1]", COMPUTE, NO_EFFECT("keel always maps the file")},
    {"--progress", NULL, BENCH, NO_EFFECT(NULL)},
    {"--mlock", NULL, COMPUTE, NO_EFFECT("keel does not lock memory")},
    {"-nr --no-repack", NULL, COMPUTE, NO_EFFECT("keel always packs weights, without loss")},
    {"--swa-full", NULL, COMPUTE, NO_EFFECT("windowed layers keep only their window")},
    {"-tb --threads-batch", "N", COMPUTE, NO_EFFECT("-t sets the threads for prompts too")},
    {"--numa -C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll", "VALUE", COMPUTE,
     NO_EFFECT("start keel under taskset, numactl or nice instead")},
    {"-ctkd --cache-type-k-draft -ctvd --cache-type-v-draft", "TYPE", COMPUTE,
     NO_EFFECT("there is no draft model")},
    {"-np --parallel", "N", RUN | PERPLEXITY, NO_EFFECT("this command runs one sequence"),
     .initial = "1"},
    {"--keep", "N", GENERATE, NO_EFFECT("keel never drops part of the context"), .initial = "-1"},
    {"-co --color", "[on off auto]", RUN, NO_EFFECT(NULL)},
    {"-mli --multiline-input", NULL, RUN,
     NO_EFFECT("paste several lines, or end a line with \\ to go on")},
    {"--jinja --no-display-prompt --no-context-shift --simple-io --no-mmproj --no-warmup --warmup "
     "--perf --no-perf --repack --check-tensors",
     NULL, GENERATE | PERPLEXITY, NO_EFFECT(NULL)},
    {"-cb --cont-batching -kvu --kv-unified --metrics --no-slots --log-prefix --log-timestamps",
     NULL, SERVE, NO_EFFECT(NULL)},
    {"--log-colors", "[on off auto]", SERVE, NO_EFFECT(NULL)},
    {"-lv --verbosity --log-verbosity --log-file", "VALUE", SERVE,
     NO_EFFECT("the log goes to standard error, and -v says more there")},
    {"-nocb --no-cont-batching", NULL, SERVE, NO_EFFECT("-np 1 runs one request at a time")},
    {"-no-kvu --no-kv-unified", NULL, SERVE, NO_EFFECT("all requests share one pool of KV pages")},
    {"--cache-reuse -cram --cache-ram -sps --slot-prompt-similarity -dt --defrag-thold -ctxcp "
     "--ctx-checkpoints --swa-checkpoints --slot-save-path",
     "VALUE", SERVE, NO_EFFECT("prefixes are reused from the one pool of KV pages")},
    {"--slots --props", NULL, SERVE, NO_EFFECT("keel has no /slots, and /props only reads")},
    {"--threads-http", "N", SERVE, NO_EFFECT("each connection has a thread")},
    {"--sleep-idle-seconds", "N", SERVE, NO_EFFECT("the model stays loaded"), .initial = "-1"},
    {"-md --model-draft -hfd -hfrd --hf-repo-draft -ngld --gpu-layers-draft --n-gpu-layers-draft "
     "-devd --device-draft -cd --ctx-size-draft --draft --draft-max --draft-min --draft-p-min "
     "--spec-type --spec-draft-model --spec-draft-n-max --spec-draft-n-min --spec-draft-p-min",
     "VALUE", SERVE, NO_EFFECT("keel does not decode speculatively")},

    /* llama.cpp's flags that would change a result */
    {"--embedding --embeddings --rerank --reranking", NULL, SERVE,
     NOT_BUILT("leave it out: the server only generates text")},
    {"--ssl-key-file --ssl-cert-file --api-prefix --path", "VALUE", SERVE,
     NOT_BUILT("put a reverse proxy in front, and give its name to --allow-host")},
    {"--models-dir --models-preset", "PATH", SERVE, NOT_BUILT("start a server for each model")},
    {"--no-jinja", NULL, SERVE, NOT_BUILT("leave it out")},
    {"--typical --typical-p", "X", GENERATE, NOT_BUILT(SAMPLERS), .initial = "1"},
    {"--mirostat --dry-multiplier --xtc-probability --dynatemp-range", "X", GENERATE,
     NOT_BUILT(SAMPLERS), .initial = "0"},
    {"--top-nsigma --top-n-sigma", "X", GENERATE, NOT_BUILT(SAMPLERS), .initial = "-1"},
    {"--samplers --sampler-seq --sampling-seq -l --logit-bias", "VALUE", GENERATE,
     NOT_BUILT(SAMPLERS)},
    {"-r --reverse-prompt", "TEXT", GENERATE, NOT_BUILT("limit the answer with -n")},
    {"--in-prefix --in-suffix --chat-template", "TEXT", GENERATE,
     NOT_BUILT("put a Jinja template in a file, and give it with --chat-template-file")},
    {"--no-jinja", NULL, RUN, NOT_BUILT("leave it out, or give --raw for no template")},
    {"--reasoning-budget", "N", GENERATE, NOT_BUILT("give --reasoning off for no thinking"),
     .initial = "-1"},
    {"--context-shift", NULL, GENERATE, NOT_BUILT("give a larger -c")},
    {"-mm --mmproj --image --audio", "FILE", GENERATE,
     NOT_BUILT("leave it out: keel reads text only")},
    {"--lora --lora-scaled --control-vector --control-vector-scaled", "FILE", COMPUTE,
     NOT_BUILT("use a model that has it merged in")},
    {"--rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx "
     "--yarn-ext-factor --yarn-attn-factor --yarn-beta-slow --yarn-beta-fast --override-kv",
     "VALUE", COMPUTE, NOT_BUILT("use a file whose metadata has that setting")},
    {"--ppl-stride", "N", PERPLEXITY, NOT_BUILT("leave it out"), .initial = "0"},
    {"--hellaswag --winogrande --multiple-choice", NULL, PERPLEXITY,
     NOT_BUILT("measure with perplexity or --kl-divergence")},
};

const size_t flag_count = COUNT_OF(flags);

bool take_part(slice *rest, char separator, slice *part) {
    if (!rest->data) return false;
    const char *end = memchr(rest->data, separator, rest->size);
    *part = (slice){rest->data, end ? (size_t)(end - rest->data) : rest->size};
    *rest = end ? (slice){end + 1, rest->size - part->size - 1} : (slice){0};
    return true;
}

bool has_word(const char *words, slice word) {
    if (!words) return false;
    for (slice rest = slice_of(words), each; take_part(&rest, ' ', &each);)
        if (slice_equal(each, word)) return true;
    return false;
}
