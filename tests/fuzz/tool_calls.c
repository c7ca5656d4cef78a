/* A byte that picks the format, a byte of options, and a reply. After "\n==\n" may come the tools,
 * and then the reply is also generated under their grammar. The options' high bits make its start a
 * prefill. */
#include "fuzz/support/fuzz.h"
#include "support/parsed_reply.h"
#include "text/json_text.h"
#include "text/utf8.h"

/* The least that shows each format. */
static const char *const templates[] = {
    "<think><tool_call>{\"name\": \"pr0be\", \"arguments\": ",
    "<tool_call><function=pr0be>",
    "<|end_header_id|>{\"name\": \"pr0be\", \"parameters\": ",
    "[TOOL_CALLS][{\"name\": \"pr0be",
    "[THINK][TOOL_CALLS]pr0be[ARGS]",
    "<think><tool_call>pr0be</tool_call>",
    "<|channel><|tool_call>call:pr0be{",
    "<think><|tool_call_start|>[pr0be(",
    "<think><｜tool▁call▁begin｜>pr0be<｜tool▁sep｜>{",
    "to=functions.pr0be<|channel|>final",
};

static const char usual_tools[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {"
    "\"s\": {\"type\": \"string\"}, \"n\": {\"type\": \"integer\"}, \"e\": {\"enum\": [\"a\", 1]}"
    "}}}}]";

enum { LLAMA3 = 2, GEMMA = 6, LFM = 7 };
enum { REQUIRED = 1, SINGLE = 2, INLINE_REASONING = 4, OPENED = 8, JSON = 16, OPTIONS = 32 };

static const reply_format *format_at(size_t index) {
    static reply_format *formats[COUNT_OF(templates)];
    if (formats[index]) return formats[index];
    chat_template *chat;
    MUST_PASS(chat_template_from_source(slice_of(templates[index]), chat_tokenizer(), &chat,
                                        &last_error));
    MUST_PASS(reply_format_detect(chat, chat_tokenizer(), &formats[index], &last_error));
    chat_template_free(chat);
    return formats[index];
}

/* NULL if the tools are refused. */
static reply_plan *make_plan(size_t format, unsigned options, const json_t *tools, slice prefill) {
    json_t *choice = json_string(options & REQUIRED ? "required" : "auto");
    reply_request request = {{.think = options & OPENED ? THINK_OPEN : THINK_MAY_OPEN},
                             tools,
                             choice,
                             .single_call = options & SINGLE,
                             .json = options & JSON,
                             .inline_reasoning = options & INLINE_REASONING};
    /* As from JSON, it is UTF-8. */
    strbuf_append(&request.start.written, prefill.data, utf8_valid_size(prefill));
    reply_plan *plan;
    passed(reply_plan_create(format_at(format), &request, &plan, &last_error));
    json_decref(choice);
    strbuf_free(&request.start.written);
    return plan;
}

static const reply_plan *usual_plan(size_t format, unsigned options) {
    static reply_plan *plans[COUNT_OF(templates)][OPTIONS];
    if (!plans[format][options]) {
        json_t *tools = load_json(slice_of(usual_tools));
        plans[format][options] = make_plan(format, options, tools, slice_of(""));
        json_decref(tools);
    }
    MUST(plans[format][options]);
    return plans[format][options];
}

/* How a reply is cut must not matter. */
static json_t *parse(const reply_plan *plan, slice reply) {
    json_t *whole, *pieces;
    MUST_PASS(parse_in_steps(plan, reply, reply.size, 1, &whole, &last_error));
    MUST_PASS(parse_in_steps(plan, reply, 1, 1 + reply.size % 5, &pieces, &last_error));
    MUST(json_equal(whole, pieces));
    json_decref(pieces);
    return whole;
}

/* Only JSON and tags are watched for an unlisted name that comes twice. */
static bool repeats_a_name(slice arguments) {
    json_error_t fault;
    json_t *value =
        json_loadb(arguments.data, arguments.size,
                   JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &fault);
    bool repeats = !value && json_error_code(&fault) == json_error_duplicate_key;
    json_decref(value);
    return repeats;
}

static void check_call(const json_t *call, size_t format, const json_t *tools) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *function = json_object_get(json_array_get(tools, i), "function");
        if (!json_equal(json_object_get(function, "name"), json_object_get(call, "name"))) continue;
        slice arguments = text_of(json_object_get(call, "arguments"));
        if ((format == GEMMA || format == LFM) && repeats_a_name(arguments)) return;
        bool is_strict = json_is_true(json_object_get(function, "strict"));
        check_json(arguments, is_strict ? json_object_get(function, "parameters") : NULL);
        return;
    }
    MUST(!"the call names one of the tools");
}

/* What the grammar allows, the parser must read as whole and valid calls. */
static void generate(const reply_plan *plan, size_t format, unsigned options, const json_t *tools,
                     slice guide) {
    matcher_options matching;
    const grammar *rules = reply_plan_grammar(plan, &matching);
    token_list tokens = {0};
    if (rules && walk_grammar(rules, matching, guide, &tokens)) {
        strbuf reply = {0};
        for (size_t i = 0; i < tokens.count; i++) {
            slice piece = reply_piece(format_at(format), tokens.ids[i]);
            strbuf_append(&reply, piece.data, piece.size);
        }
        json_t *parsed = parse(plan, strbuf_slice(&reply));
        const json_t *calls = json_object_get(parsed, "calls");
        if (options & REQUIRED) MUST(json_is_true(json_object_get(parsed, "called")));
        /* Llama 3's grammar lets through other spellings of a call, which it cannot tell from JSON.
         */
        if (options & REQUIRED || format != LLAMA3) {
            MUST(!(options & SINGLE) || json_array_size(calls) <= 1);
            for (size_t i = 0; i < json_array_size(calls); i++)
                check_call(json_array_get(calls, i), format, tools);
        }
        json_decref(parsed);
        strbuf_free(&reply);
    }
    token_list_free(&tokens);
}

void fuzz_one(slice input) {
    size_t format = take_byte(&input) % COUNT_OF(templates);
    unsigned byte = take_byte(&input), options = byte % OPTIONS;
    size_t prefill_size = (size_t)(byte / OPTIONS) * 9;
    slice reply = take_until(&input, "\n==\n");
    if (!input.size) {
        json_decref(parse(usual_plan(format, options), reply));
        return;
    }
    json_t *tools = load_json(input);
    slice prefill = {reply.data, MIN(prefill_size, reply.size)};
    reply = (slice){reply.data + prefill.size, reply.size - prefill.size};
    reply_plan *plan = tools ? make_plan(format, options, tools, prefill) : NULL;
    if (plan) {
        json_decref(parse(plan, reply));
        generate(plan, format, options, tools, reply);
    }
    reply_plan_free(plan);
    json_decref(tools);
}
