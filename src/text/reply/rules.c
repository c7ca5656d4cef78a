#include "text/reply/rules.h"

#include <stdio.h>

#include "base/log.h"

typedef struct {
    reply_plan *plan;
    const json_t *schema;
    bool loose; /* only strict tools' schemas are enforced */
    strbuf gbnf;
    size_t work[2]; /* the strict tools share one limit on steps, and the others another */
} rule_writer;

static const char *const mark_rules[MARK_COUNT] = {
    [MARK_THINK] = "think",           [MARK_THINK_END] = "think-end",
    [MARK_CALL] = "call-start",       [MARK_CALL_END] = "call-end",
    [MARK_PYTHON_TAG] = "python-tag", [MARK_TOOL_CALLS] = "tool-calls",
    [MARK_CALL_ID] = "call-id",       [MARK_ARGS] = "args",
};

/* A model may write a mark as its token, or spell it. */
static void append_marks(strbuf *gbnf, const reply_format *format) {
    for (size_t i = 0; i < MARK_COUNT; i++) {
        strbuf_printf(gbnf, "%s ::= ", mark_rules[i]);
        gbnf_append_literal(gbnf, slice_of(reply_marks[i]));
        if (format->tokens[i] != NO_TOKEN) strbuf_printf(gbnf, " | <[%d]>", format->tokens[i]);
        strbuf_putc(gbnf, '\n');
    }
}

/* Text that starts with none of `words`, from their byte `at`, and holds no byte of the class
 * `stop`. The words are sorted, and none is the start of another. */
static void append_not_starting(strbuf *gbnf, const char *const *words, size_t count, size_t at,
                                const char *stop) {
    strbuf_printf(gbnf, "([^%s", stop);
    for (size_t i = 0; i < count; i++) strbuf_printf(gbnf, "\\x%02X", words[i][at]);
    strbuf_printf(gbnf, *stop ? "] [^%s]*" : "] .*%s", stop);
    for (size_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && words[end][at] == words[first][at];) end++;
        if (!words[first][at + 1]) continue;
        strbuf_printf(gbnf, " | \"\\x%02X\" ", words[first][at]);
        append_not_starting(gbnf, words + first, end - first, at + 1, stop);
    }
    strbuf_puts(gbnf, ")?");
}

/* The rule `name`, for any text that does not hold `mark`. */
static void append_text_without(strbuf *gbnf, const char *name, const char *mark) {
    char stop[8];
    snprintf(stop, sizeof stop, "\\x%02X", (unsigned char)mark[0]);
    strbuf_printf(gbnf, "%s ::= [^%s]* (\"%s\" ", name, stop, stop);
    append_not_starting(gbnf, &mark, 1, 1, stop);
    strbuf_puts(gbnf, ")*\n");
}

static void append_prose(strbuf *gbnf, const reply_format *format) {
    static const char *const call_starts[] = {"{\"name\"", "{\"type\": \"function\""};
    if (format->syntax != CALLS_LLAMA3) {
        append_text_without(gbnf, "prose", reply_marks[format->opener]);
        return;
    }
    strbuf_puts(gbnf, "prose ::= ");
    append_not_starting(gbnf, call_starts, COUNT_OF(call_starts), 0, "");
    strbuf_putc(gbnf, '\n');
}

static keel_status append_arguments(rule_writer *w, const char *name, const reply_tool *tool,
                                    keel_error *err) {
    bool is_xml = w->plan->format->syntax == CALLS_XML;
    size_t size_before = w->gbnf.size;
    if (tool->strict || !w->loose) {
        schema_reader reader = {tool->parameters, w->work[tool->strict], err};
        keel_status status = is_xml
                                 ? rules_append_xml(&reader, &w->gbnf, name, tool)
                                 : schema_append_rules(&reader, &w->gbnf, name, tool->parameters);
        w->work[tool->strict] = reader.work;
        if (status == KEEL_OK) return status;
        error_prefix(err, "tool '%s'", tool->name);
        if (tool->strict || status == KEEL_ERROR_MEMORY) return status;
        log_line(LOG_WARNING, "%s; its arguments may be any object", err->cause);
    }
    strbuf_truncate(&w->gbnf, size_before);
    strbuf_printf(&w->gbnf, "%s ::= %s\n", name, is_xml ? "xml-any" : "any-object");
    return KEEL_OK;
}

#define KEY(name) "gap \"\\\"" name "\\\"\" gap \":\" gap "
#define NAME_START KEY("name") "\"\\\"\" "
#define NAME_END(key) "\"\\\"\" gap \",\" " KEY(key)

/* `tool` is a name, `between`, then the arguments. */
static const struct {
    const char *between, *call, *one, *many;
} call_rules[] = {
    [CALLS_HERMES] = {NAME_END("arguments"),
                      "call-start gap \"{\" " NAME_START "tool gap \"}\" gap call-end", "call",
                      "call (gap call)*"},
    [CALLS_XML] = {"\">\\n\"",
                   "call-start gap \"" FUNCTION_START "\" tool \"" FUNCTION_END "\" gap call-end",
                   "call", "call (gap call)*"},
    /* Its template refuses a turn with two calls. */
    [CALLS_LLAMA3] = {NAME_END("parameters"),
                      "python-tag? \"{\" (" KEY("type") "\"\\\"function\\\",\")? " NAME_START
                                                        "tool gap \"}\"",
                      "call", "call"},
    [CALLS_MISTRAL_ARRAY] = {NAME_END("arguments"),
                             "gap \"{\" " NAME_START
                             "tool (\",\" " KEY("id") "\"\\\"\" id \"\\\"\")? gap \"}\"",
                             "tool-calls gap \"[\" call gap \"]\"",
                             "tool-calls gap \"[\" call (\",\" call)* gap \"]\""},
    [CALLS_MISTRAL_ARGS] = {"(call-id id)? args", "tool-calls tool", "call", "call+"},
};

static keel_status append_calls(rule_writer *w, keel_error *err) {
    const reply_plan *plan = w->plan;
    const call_syntax syntax = plan->format->syntax;
    const reply_tool *tools = plan->named ? plan->named : plan->tools;
    size_t count = plan->named ? 1 : plan->tool_count;
    strbuf *gbnf = &w->gbnf;
    strbuf_printf(gbnf, "calls ::= %s gap\ncall ::= %s\nbetween ::= %s\nid ::= [a-zA-Z0-9]{%d}\n",
                  plan->single_call ? call_rules[syntax].one : call_rules[syntax].many,
                  call_rules[syntax].call, call_rules[syntax].between, MISTRAL_ID_SIZE);
    for (size_t i = 0; i < count; i++) {
        strbuf_puts(gbnf, i ? " | " : "tool ::= ");
        gbnf_append_literal(gbnf, slice_of(tools[i].name));
        strbuf_printf(gbnf, " between tool%zu", i);
    }
    strbuf_putc(gbnf, '\n');
    for (size_t i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "tool%zu", i);
        TRY(append_arguments(w, name, &tools[i], err));
    }
    if (syntax != CALLS_XML) return gbnf_append_schema(gbnf, "any-object", NULL, NULL, err);
    append_text_without(gbnf, "xml-text", PARAMETER_END);
    strbuf_puts(gbnf, "xml-any ::= (\"" PARAMETER_START
                      "\" [^<>\\n]+ \">\\n\" xml-text \"" PARAMETER_END "\\n\")*\n");
    return KEEL_OK;
}

static void add_trigger(reply_plan *plan, reply_mark mark, bool included) {
    plan->triggers[plan->options.trigger_count++] =
        (grammar_trigger){slice_of(reply_marks[mark]), included};
    plan->options.triggers = plan->triggers;
}

/* What follows any reasoning. */
static const char *answer_rule(const reply_plan *plan) {
    if (plan->choice == CHOICE_REQUIRED) return "gap calls";
    if (plan->json) return plan->choice == CHOICE_AUTO ? "gap (calls | json gap)" : "gap json gap";
    if (plan->choice == CHOICE_NONE) return "prose";
    return plan->format->syntax == CALLS_LLAMA3 ? "prose | gap calls" : "prose calls?";
}

static void append_root(strbuf *gbnf, reply_plan *plan) {
    const reply_format *format = plan->format;
    bool may_think = format->thinks && plan->think == THINK_MAY_OPEN;
    bool waits = plan->choice == CHOICE_AUTO && !plan->json && format->syntax != CALLS_LLAMA3 &&
                 plan->think != THINK_OPEN;
    strbuf_printf(gbnf, "answer ::= %s\ngap ::= [ \\n]{0,4}\n", answer_rule(plan));
    append_text_without(gbnf, "thought", reply_marks[MARK_THINK_END]);
    if (waits) {
        /* The second trigger keeps a call that is only thought about from being enforced. */
        add_trigger(plan, format->opener, true);
        if (may_think) add_trigger(plan, MARK_THINK, true);
        strbuf_puts(gbnf, "root ::= calls | think thought (think-end answer)?\n");
    } else {
        strbuf_printf(gbnf, "root ::= %s answer\n", may_think ? "(think thought think-end)?" : "");
    }
}

static keel_status compile(rule_writer w, matcher_options options, keel_error *err) {
    reply_plan *plan = w.plan;
    plan->options = options;
    append_root(&w.gbnf, plan);
    append_marks(&w.gbnf, plan->format);
    append_prose(&w.gbnf, plan->format);
    keel_status status = plan->choice == CHOICE_NONE ? KEEL_OK : append_calls(&w, err);
    if (status == KEEL_OK && plan->json)
        status = gbnf_append_schema(&w.gbnf, "json", w.schema, NULL, err);
    if (w.gbnf.failed) status = FAIL_MEMORY(err, "the grammar");
    bool written = status == KEEL_OK;
    if (written)
        status = grammar_compile(strbuf_slice(&w.gbnf), plan->format->tok, &plan->rules, err);
    strbuf_free(&w.gbnf);
    if (!written || status == KEEL_OK || status == KEEL_ERROR_MEMORY || w.loose ||
        plan->choice == CHOICE_NONE)
        return status;
    log_line(LOG_WARNING, "tools: %s; only strict tools' schemas are enforced", err->cause);
    return compile((rule_writer){plan, w.schema, .loose = true}, options, err);
}

keel_status plan_compile_rules(reply_plan *plan, const reply_request *request, keel_error *err) {
    bool has_tools = plan->tool_count && plan->format->syntax != CALLS_UNKNOWN;
    if (plan->think == THINK_OPEN) {
        add_trigger(plan, MARK_THINK_END, false);
        plan->options.trigger_required =
            plan->choice == CHOICE_REQUIRED || plan->json || request->gbnf.size;
    }
    if (request->gbnf.size)
        return grammar_compile(request->gbnf, plan->format->tok, &plan->rules, err);
    if (!has_tools && !plan->json) return KEEL_OK;
    return compile((rule_writer){.plan = plan, .schema = request->schema}, plan->options, err);
}
