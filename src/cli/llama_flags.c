/* What keel does with each of the flags of llama.cpp, acestep.cpp and minimaxmusic.cpp that
 * flags.c does not have. */
#include "cli/flags.h"

#define NO_EFFECT(why) .kind = FLAG_NO_EFFECT, .help = (why)
#define NOT_BUILT(remedy) .kind = FLAG_NOT_BUILT, .help = (remedy)
#define COMMAND(name) .kind = FLAG_COMMAND, .help = (name)
#define SHORTHAND(repo, ...)                                     \
    .kind = FLAG_SHORTHAND, .settings = (const flag_setting[]) { \
        {"hf", "ggml-org/" repo}, __VA_ARGS__, {                 \
            0                                                    \
        }                                                        \
    }

#define SAMPLERS "shape the sampling with --temp, --top-k, --top-p, --min-p and the penalties"
#define DRAFT_PLACE "keel places a draft model itself"
#define NO_TOOLS "leave it out: keel runs no tools itself, so give them to your agent"
#define NO_SPEECH "leave it out: keel makes no speech"
// clang-format off
#define GPT_OSS_SAMPLING {"temp", "1"}, {"top-p", "1"}, {"top-k", "0"}, {"min-p", "0.01"}
// clang-format on

const flag llama_flags[] = {
    /* Flags that ask for what keel does anyway, or that cannot change a result */
    {"-fa --flash-attn", "[on off auto 1 0 true false enabled disabled]", COMPUTE | INSPECT,
     NO_EFFECT("flash attention is keel's only attention"), .initial = "on auto 1 true enabled"},
    {"-fit --fit", "[on off]", COMPUTE, NO_EFFECT("keel fits what -ngl and -c leave open"),
     .initial = "on"},
    {"-fitt --fit-target -fitc --fit-ctx", "VALUE", COMPUTE, NO_EFFECT("give -ngl or -c instead")},
    {"--no-host -ndio --no-direct-io", "[0 1]", COMPUTE, NO_EFFECT(NULL)},
    {"-mmp --mmap", "[0 1]", COMPUTE, NO_EFFECT("keel always maps the file"), .initial = "1"},
    {"--no-mmap -dio --direct-io", "[0 1]", COMPUTE, NO_EFFECT("keel always maps the file")},
    {"-lm --load-mode", "MODE", COMPUTE, NO_EFFECT("keel always maps the file"), .initial = "mmap"},
    {"--progress", NULL, BENCH, NO_EFFECT(NULL)},
    {"--mlock", NULL, COMPUTE, NO_EFFECT("keel does not lock memory")},
    {"-nr --no-repack", NULL, COMPUTE, NO_EFFECT("keel always packs weights, without loss")},
    {"--swa-full", NULL, COMPUTE, NO_EFFECT("windowed layers keep only their window")},
    {"-tb --threads-batch", "N", COMPUTE, NO_EFFECT("-t sets the threads for prompts too")},
    {"--numa -C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll -Cb --cpu-mask-batch -Crb "
     "--cpu-range-batch --cpu-strict-batch --prio-batch --poll-batch",
     "VALUE", COMPUTE, NO_EFFECT("start keel under taskset, numactl or nice instead")},
    {"-ctkd --cache-type-k-draft -ctvd --cache-type-v-draft", "TYPE", COMPUTE,
     NO_EFFECT("a draft model's cache is F16")},
    {"-np --parallel", "N", RUN | PERPLEXITY, NO_EFFECT("this command runs one sequence"),
     .initial = "1"},
    {"--keep", "N", GENERATE, NO_EFFECT("keel never drops part of the context"), .initial = "-1"},
    {"-co --color", "[on off auto]", RUN, NO_EFFECT(NULL)},
    {"-mli --multiline-input", NULL, RUN,
     NO_EFFECT("paste several lines, or end a line with \\ to go on")},
    {"--jinja --no-display-prompt --no-context-shift --simple-io --no-warmup --warmup "
     "--perf --no-perf --repack --check-tensors",
     NULL, GENERATE | PERPLEXITY, NO_EFFECT(NULL)},
    {"-cb --cont-batching -kvu --kv-unified --metrics --no-slots --log-prefix --log-timestamps "
     "--no-log-prefix --no-log-timestamps --cache-idle-slots --no-cache-idle-slots -no-ag "
     "--no-agent "
     "--no-ui-mcp-proxy --no-webui-mcp-proxy --no-skip-chat-parsing --no-cors-credentials",
     NULL, SERVE, NO_EFFECT(NULL)},
    {"-bs --backend-sampling", NULL, GENERATE, NO_EFFECT("keel samples on the CPU")},
    {"--adaptive-decay --mirostat-lr --mirostat-ent", "VALUE", GENERATE, NO_EFFECT(NULL)},
    {"--mmproj-auto --mmproj-offload", NULL, GENERATE, NO_EFFECT(NULL)},
    {"--tags", "TAG,...", SERVE, NO_EFFECT(NULL)},
    {"--cors-methods --cors-headers", "LIST", SERVE,
     NO_EFFECT("a page of --allow-origin may use every route, with any header")},
    {"--cors-credentials", NULL, SERVE,
     NO_EFFECT("keel reads keys from headers, never from cookies")},
    {"--reuse-port", NULL, SERVE, NO_EFFECT("one server holds several models on its port")},
    {"--sse-ping-interval", "N", SERVE, NO_EFFECT("return_progress reports on a long prompt"),
     .initial = "-1"},
    {"--ui-config --webui-config --ui-config-file --webui-config-file", "VALUE", SERVE,
     NO_EFFECT("keel's chat page keeps its own settings")},
    {"--log-prompts-dir", "DIR", SERVE,
     NO_EFFECT("keel logs no prompts; /apply-template shows one")},
    {"--mtmd-batch-max-tokens", "N", GENERATE, NO_EFFECT("keel encodes one picture at a time")},
    {"--log-colors", "[on off auto]", SERVE, NO_EFFECT(NULL)},
    {"-lv --verbosity --log-verbosity --log-file", "VALUE", SERVE,
     NO_EFFECT("the log goes to standard error, and -v says more there")},
    {"-nocb --no-cont-batching", NULL, SERVE, NO_EFFECT("-np 1 runs one request at a time")},
    {"-no-kvu --no-kv-unified", NULL, SERVE, NO_EFFECT("all requests share one pool of KV pages")},
    {"--cache-reuse -cram --cache-ram -sps --slot-prompt-similarity -dt --defrag-thold "
     "-cms --checkpoint-min-step --slot-save-path",
     "VALUE", SERVE, NO_EFFECT("prefixes are reused from the one pool of KV pages")},
    {"--slots --props", NULL, SERVE, NO_EFFECT("keel has no /slots, and /props only reads")},
    {"--threads-http", "N", SERVE, NO_EFFECT("each connection has a thread")},
    {"-ngld --gpu-layers-draft --n-gpu-layers-draft -devd --device-draft -cd --ctx-size-draft",
     "VALUE", GENERATE, NO_EFFECT(DRAFT_PLACE)},
    {"--spec-draft-threads -td --threads-draft --spec-draft-threads-batch -tbd "
     "--threads-batch-draft "
     "--spec-draft-cpu-mask -Cd --cpu-mask-draft --spec-draft-cpu-range -Crd --cpu-range-draft "
     "--spec-draft-cpu-strict --cpu-strict-draft --spec-draft-prio --prio-draft --spec-draft-poll "
     "--poll-draft --spec-draft-cpu-mask-batch -Cbd --cpu-mask-batch-draft "
     "--spec-draft-cpu-strict-batch "
     "--cpu-strict-batch-draft --spec-draft-prio-batch --prio-batch-draft --spec-draft-poll-batch "
     "--poll-batch-draft",
     "VALUE", GENERATE, NO_EFFECT("drafts use the model's threads")},
    {"--spec-draft-override-tensor -otd --override-tensor-draft --spec-draft-n-cpu-moe "
     "--spec-draft-ncmoe "
     "-ncmoed --n-cpu-moe-draft --spec-draft-device --spec-draft-ngl --spec-draft-type-k "
     "--spec-draft-type-v",
     "VALUE", GENERATE, NO_EFFECT(DRAFT_PLACE)},
    {"--spec-draft-cpu-moe -cmoed --cpu-moe-draft", NULL, GENERATE, NO_EFFECT(DRAFT_PLACE)},
    {"--spec-default --spec-draft-backend-sampling --no-spec-draft-backend-sampling", NULL,
     GENERATE, NO_EFFECT(NULL)},
    {"--spec-draft-p-split --draft-p-split --spec-ngram-size-n "
     "--spec-ngram-size-m "
     "--spec-ngram-min-hits --spec-ngram-mod-n-min --spec-ngram-mod-n-max --spec-ngram-mod-n-match "
     "--spec-ngram-simple-size-n --spec-ngram-simple-size-m --spec-ngram-simple-min-hits "
     "--spec-ngram-map-k-size-n --spec-ngram-map-k-size-m --spec-ngram-map-k-min-hits "
     "--spec-ngram-map-k4v-size-n --spec-ngram-map-k4v-size-m --spec-ngram-map-k4v-min-hits",
     "VALUE", GENERATE, NO_EFFECT("keel chooses each draft's length by measuring")},
    {"-lcs --lookup-cache-static -lcd --lookup-cache-dynamic", "FILE", GENERATE,
     NO_EFFECT("n-grams come from the request's own text")},

    /* Flags that would change a result */
    {"--ssl-key-file --ssl-cert-file --api-prefix --path", "VALUE", SERVE,
     NOT_BUILT("put a reverse proxy in front, and give its name to --allow-host")},
    {"--no-jinja", NULL, SERVE, NOT_BUILT("leave it out")},
    {"--skip-chat-parsing", NULL, SERVE,
     NOT_BUILT("give --reasoning-format none, and send no tools; or use /completion")},
    {"--tools --mcp-servers-config --mcp-servers-json", "VALUE", SERVE, NOT_BUILT(NO_TOOLS)},
    {"-ag --agent --ui-mcp-proxy --webui-mcp-proxy", NULL, SERVE, NOT_BUILT(NO_TOOLS)},
    {"--media-path", "DIR", SERVE,
     NOT_BUILT("send pictures in the request: the server opens no file that a request names")},
    {"--lora-init-without-apply", NULL, SERVE,
     NOT_BUILT("give each adapter a model's name of its own in --models-preset")},
    {"--rpc", "SERVERS", COMPUTE,
     NOT_BUILT("leave it out, and use keel-mpi to split a model over machines")},
    {"-dr --docker-repo", "NAME", MODEL, NOT_BUILT("download the GGUF file, and give it with -m")},
    {"-mmu --mmproj-url", "URL", GENERATE,
     NOT_BUILT("download the file, and give it with --mmproj")},
    {"-mv --model-vocoder -hfv -hfrv --hf-repo-v -hffv --hf-file-v", "VALUE", SERVE,
     NOT_BUILT(NO_SPEECH)},
    {"--tts-use-guide-tokens", NULL, SERVE, NOT_BUILT(NO_SPEECH)},
    {"--adaptive-target", "X", GENERATE, NOT_BUILT(SAMPLERS), .initial = "-1"},
    {"--control-vector-layer-range", "START", COMPUTE,
     NOT_BUILT("use a model that has it merged in")},
    {"--mirostat", "X", GENERATE, NOT_BUILT(SAMPLERS), .initial = "0"},
    {"--in-prefix --in-suffix", "TEXT", GENERATE,
     NOT_BUILT("put a Jinja template in a file, and give it with --chat-template-file")},
    {"--no-jinja", NULL, RUN, NOT_BUILT("leave it out, or give --raw for no template")},
    {"--context-shift", NULL, GENERATE, NOT_BUILT("give a larger -c")},
    {"--audio", "FILE", GENERATE, NOT_BUILT("leave it out: keel reads text and pictures only")},
    {"--control-vector --control-vector-scaled", "FILE", COMPUTE,
     NOT_BUILT("use a model that has it merged in")},
    {"--ppl-stride", "N", PERPLEXITY, NOT_BUILT("leave it out"), .initial = "0"},
    {"--hellaswag --winogrande --multiple-choice", NULL, PERPLEXITY,
     NOT_BUILT("measure with perplexity or --kl-divergence")},

    /* Flags that name a model */
    {"--embd-gemma-default", NULL, SERVE,
     SHORTHAND("embeddinggemma-300M-qat-q4_0-GGUF", {"port", "8011"})},
    {"--fim-qwen-1.5b-default", NULL, SERVE,
     SHORTHAND("Qwen2.5-Coder-1.5B-Q8_0-GGUF", {"port", "8012"})},
    {"--fim-qwen-3b-default", NULL, SERVE,
     SHORTHAND("Qwen2.5-Coder-3B-Q8_0-GGUF", {"port", "8012"})},
    {"--fim-qwen-7b-default --fim-qwen-7b-spec", NULL, SERVE,
     SHORTHAND("Qwen2.5-Coder-7B-Q8_0-GGUF", {"port", "8012"})},
    {"--fim-qwen-14b-spec", NULL, SERVE,
     SHORTHAND("Qwen2.5-Coder-14B-Q8_0-GGUF", {"port", "8012"})},
    {"--fim-qwen-30b-default", NULL, SERVE,
     SHORTHAND("Qwen3-Coder-30B-A3B-Instruct-Q8_0-GGUF", {"port", "8012"})},
    {"--gpt-oss-20b-default", NULL, SERVE,
     SHORTHAND("gpt-oss-20b-GGUF", {"port", "8013"}, GPT_OSS_SAMPLING)},
    {"--gpt-oss-120b-default", NULL, SERVE,
     SHORTHAND("gpt-oss-120b-GGUF", {"port", "8013"}, GPT_OSS_SAMPLING)},
    {"--vision-gemma-4b-default", NULL, SERVE,
     SHORTHAND("gemma-3-4b-it-qat-GGUF", {"port", "8014"})},
    {"--vision-gemma-12b-default", NULL, SERVE,
     SHORTHAND("gemma-3-12b-it-qat-GGUF", {"port", "8014"})},

    /* acestep.cpp's and minimaxmusic.cpp's */
    {"--no-fa", NULL, MUSIC, NO_EFFECT("flash attention is keel's only attention")},
    {"--no-batch-cfg", NULL, MUSIC, NO_EFFECT("keel chooses its own batches")},
    {"--clamp-fp16", NULL, MUSIC, NO_EFFECT("keel keeps hidden states in F32")},
    {"--max-seq", "N", MUSIC, NO_EFFECT("keel sizes the cache for the request")},
    {"--vae-chunk --vae-overlap", "N", MUSIC, NO_EFFECT("keel's tiles do not change the result")},
    {"--dump --dump-logits --dump-tokens", "PATH", MUSIC, NO_EFFECT("keel writes no such dumps")},
    {"--no-fsm", NULL, MUSIC, NO_EFFECT("keel never lets the model write an invalid field")},

    /* Flags that are commands in keel */
    {"--list-devices", NULL, COMPUTE, COMMAND("devices")},
    {"-cl --cache-list", NULL, GENERATE, COMMAND("list")},
    {"--version", NULL, ALL, COMMAND("--version")},
    {"--completion-bash", NULL, GENERATE, COMMAND("--completion-bash")},
};

const size_t llama_flag_count = COUNT_OF(llama_flags);
_Static_assert(COUNT_OF(llama_flags) <= MAX_FLAGS / 2, "cli_options.given is too short");
