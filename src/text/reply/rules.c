/* Writes the GBNF for a plan. It must find a call wherever the parser does: see line_starts.c and
 * reasoning.c. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/log.h"
#include "text/grammar/schema.h"
#include "text/reply/plan.h"
#include "text/reply/value_types.h"
#include "text/utf8.h"

#define SCHEMA_RULE "schema"

typedef struct {
    reply_plan *plan;
    const json_t *schema;
    bool loose; /* only strict tools' schemas are enforced */
    schema_output out;
    size_t work[2];          /* the strict tools share one limit on steps, and the others another */
    const reply_tool *tools; /* that may be called */
    size_t tool_count;
    bool *enforced; /* for each of them: its schema has a rule that some text matches */
} rule_writer;

static const char *const mark_rules[MARK_COUNT] = {
    [MARK_THINK] = "think", [MARK_THINK_END] = "think-end", [MARK_OPEN] = "opener",
    [MARK_CLOSE] = "close", [MARK_ITEM] = "item",           [MARK_ITEM_END] = "item-end",
    [MARK_ID] = "call-id",  [MARK_ARGS] = "args",
};

/* A model may write a mark as its token, or spell it. */
static void append_marks(strbuf *gbnf, const reply_format *format) {
    for (size_t i = 0; i < MARK_COUNT; i++) {
        strbuf_printf(gbnf, "%s ::= ", mark_rules[i]);
        if (format->marks[i]) gbnf_append_literal(gbnf, slice_of(format->marks[i]));
        if (!format->marks[i]) strbuf_puts(gbnf, "[]");
        if (format->tokens[i] != NO_TOKEN) strbuf_printf(gbnf, " | <[%d]>", format->tokens[i]);
        strbuf_putc(gbnf, '\n');
    }
}

/* Appends the character that `word` starts with, for a literal or a class, and returns its size. */
static size_t append_character(strbuf *gbnf, const char *word) {
    uint32_t code;
    size_t size = utf8_decode(slice_of(word), &code);
    strbuf_printf(gbnf, "\\U%08X", code);
    return size;
}

/* Text that starts with none of `words`, from their byte `at`, and holds no byte of the class
 * `stop`. The words are sorted, none is the start of another, and they part at ASCII characters. */
static void append_not_starting(strbuf *gbnf, const char *const *words, size_t count, size_t at,
                                const char *stop) {
    strbuf_printf(gbnf, "([^%s", stop);
    for (size_t i = 0; i < count; i++) append_character(gbnf, words[i] + at);
    strbuf_printf(gbnf, *stop ? "] [^%s]*" : "] .*%s", stop);
    for (size_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && words[end][at] == words[first][at];) end++;
        if (!words[first][at + 1]) continue;
        strbuf_puts(gbnf, " | \"");
        size_t size = append_character(gbnf, words[first] + at);
        strbuf_puts(gbnf, "\" ");
        append_not_starting(gbnf, words + first, end - first, at + size, stop);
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

static const argument_notation *notation_of(const rule_writer *w) {
    return w->plan->format->calls->notation;
}

static size_t number_of(const rule_writer *w, const reply_tool *tool) {
    return (size_t)(tool - w->plan->tools);
}

static keel_status append_strict(rule_writer *w, schema_reader *reader, const char *name) {
    if (notation_of(w) && notation_of(w)->is_tagged) TRY(value_types_check(reader));
    return schema_append_rules(reader, &w->out, name, reader->document, notation_of(w));
}

static keel_status append_lenient(rule_writer *w, schema_reader *reader, const char *name) {
    reader->warned = json_object();
    if (!reader->warned) return FAIL_MEMORY(reader->err, "the tools");
    keel_status status;
    do status = schema_append_rules(reader, &w->out, name, reader->document, notation_of(w));
    while (status != KEEL_OK && status != KEEL_ERROR_MEMORY && schema_drop_blamed(reader));
    json_decref(reader->warned);
    if (status == KEEL_OK || status == KEEL_ERROR_MEMORY) return status;
    /* The cause of a limit quotes nothing from the request. */
    bool is_limit =
        schema_spend(reader, 0) != KEEL_OK || (status == KEEL_ERROR_LIMIT && !reader->blamed);
    log_line(LOG_WARNING, "tools[%zu]: %s; its arguments may be any object", reader->tool,
             is_limit ? reader->err->cause : "the schema cannot be read");
    return status;
}

static keel_status append_schema(rule_writer *w, size_t index, keel_error *err) {
    const reply_tool *tool = &w->tools[index];
    if (w->loose && !tool->strict) return KEEL_OK;
    char name[32];
    snprintf(name, sizeof name, SCHEMA_RULE "%zu", index);
    schema_reader reader = {tool->parameters, w->work[tool->strict], err,
                            .tool = number_of(w, tool)};
    keel_status status = (tool->strict ? append_strict : append_lenient)(w, &reader, name);
    w->work[tool->strict] = reader.work;
    w->enforced[index] = status == KEEL_OK;
    if (status == KEEL_OK || (!tool->strict && status != KEEL_ERROR_MEMORY)) return KEEL_OK;
    error_prefix(err, "tool '%s'", tool->name);
    return status;
}

static void append_tool_choices(rule_writer *w, const char *rule, const char *after_name) {
    strbuf *gbnf = &w->out.gbnf;
    strbuf_printf(gbnf, "%s ::= []", rule);
    for (size_t i = 0; i < w->tool_count; i++) {
        strbuf_puts(gbnf, " | ");
        gbnf_append_literal(gbnf, slice_of(w->tools[i].name));
        strbuf_printf(gbnf, " between %s %s tool%zu", after_name, w->plan->format->calls->rules.pad,
                      i);
    }
    strbuf_putc(gbnf, '\n');
}

/* The name must then be that of a tool whose schema the arguments fit. */
static void append_arguments_first(rule_writer *w, const char *head) {
    strbuf *gbnf = &w->out.gbnf;
    strbuf_printf(gbnf,
                  "name-next ::= gap \",\" gap \"\\\"name\\\"\" gap \":\" gap \"\\\"\"\n"
                  "reversed ::= %s gap ([]",
                  head);
    for (size_t i = 0; i < w->tool_count; i++) {
        strbuf_printf(gbnf, " | tool%zu name-next ", i);
        gbnf_append_literal(gbnf, slice_of(w->tools[i].name));
    }
    strbuf_puts(gbnf, ") \"\\\"\"\n");
}

/* `opened` is all that follows an opener, and `bare-end` all that follows a bare call's arguments.
 */
static void append_call_forms(rule_writer *w) {
    const reply_plan *plan = w->plan;
    const call_syntax syntax = plan->format->syntax;
    const call_rules *rules = &plan->format->calls->rules;
    strbuf *gbnf = &w->out.gbnf;
    bool many = !plan->single_call;
    const char *bare = syntax == CALLS_LLAMA3        ? "| lead call bare-end"
                       : plan_takes_bare_calls(plan) ? "| lead head tool bare-end"
                                                     : "";
    const char *many_tail = rules->many_tail;
    strbuf_printf(gbnf,
                  "lead ::= \"%s\"\nhead ::= %s\nbetween ::= %s\ntail ::= %s\ncloser ::= %s\n"
                  "more ::= gap %s\nid ::= [a-zA-Z0-9]{%d}\n",
                  rules->lead, rules->head, rules->between,
                  many && many_tail ? many_tail : rules->tail, rules->closer,
                  many && rules->repeats ? "calls?" : "", MISTRAL_ID_SIZE);
    strbuf_printf(
        gbnf,
        "calls ::= opener opened %s\nopened ::= %s lead led\nled ::= call tail closer more\n"
        "bare-end ::= tail closer? more\n",
        bare, syntax == CALLS_LLAMA3 ? "" : "gap");
    append_tool_choices(w, "tool", "");
    const char *other_head = rules->other_head;
    strbuf_printf(gbnf, "call ::= head tool%s\n", other_head ? " | reversed" : "");
    if (other_head) append_arguments_first(w, other_head);
}

static keel_status append_calls(rule_writer *w, keel_error *err) {
    append_call_forms(w);
    if (notation_of(w) && notation_of(w)->text_end)
        append_text_without(&w->out.gbnf, BARE_TEXT_RULE, notation_of(w)->text_end);
    TRY(schema_append_rules(&(schema_reader){.err = err}, &w->out, "any-object", NULL,
                            notation_of(w)));
    for (size_t i = 0; i < w->tool_count; i++) TRY(append_schema(w, i, err));
    return KEEL_OK;
}

/* Free text. After an opener, or a bare call that starts a line outside a code fence, only calls.
 */
static void append_prose_and_calls(rule_writer *w) {
    if (!plan_takes_bare_calls(w->plan)) {
        strbuf_puts(&w->out.gbnf, "answer ::= any (opener &cut opened)?\n");
        return;
    }
    strbuf_puts(&w->out.gbnf,
                "answer ::= [ \\t\\r]* line | prose\n"
                "line ::= lead head bare-tool bare-end | \"" CODE_FENCE "\" &cut fenced\n"
                "prose ::= any (opener &cut opened | \"\\n\" [ \\t\\r]* line)?\n"
                "fenced ::= any (opener &cut opened | \"\\n\" [ \\t\\r]* \"" CODE_FENCE
                "\" &cut prose)?\n");
    append_tool_choices(w, "bare-tool", "&cut");
}

static bool is_answer_free(const reply_plan *plan) {
    return plan->choice == CHOICE_AUTO && !plan->json && plan->format->syntax != CALLS_LLAMA3;
}

/* What follows any reasoning. */
static void append_answer(rule_writer *w) {
    static const char *const llama_calls[] = {"{\"name\"", "{\"parameters\"",
                                              "{\"type\": \"function\""};
    const reply_plan *plan = w->plan;
    strbuf *gbnf = &w->out.gbnf;
    bool may_call = plan->choice == CHOICE_AUTO;
    if (plan->choice == CHOICE_REQUIRED) {
        strbuf_puts(gbnf, "answer ::= gap calls\n");
    } else if (plan->json) {
        strbuf_printf(gbnf, "answer ::= gap (json gap %s)\n", may_call ? "| calls" : "");
    } else if (is_answer_free(plan)) {
        append_prose_and_calls(w);
    } else if (plan->format->syntax == CALLS_LLAMA3) {
        strbuf_puts(gbnf, may_call ? "answer ::= gap calls | " : "answer ::= ");
        append_not_starting(gbnf, llama_calls, COUNT_OF(llama_calls), 0, "");
        strbuf_putc(gbnf, '\n');
    } else {
        append_text_without(gbnf, "answer", plan->format->marks[MARK_OPEN]);
    }
}

/* Reasoning is free, since a call in it may be only a draft. But once one has begun, the reply ends
 * only after valid calls, or after the reasoning is closed. */
static void append_thinking(strbuf *gbnf, const reply_plan *plan) {
    call_syntax syntax = plan->format->syntax;
    bool drafts = plan->choice != CHOICE_NONE && plan->format->calls->draft_starts[0];
    bool may_end = plan->choice != CHOICE_REQUIRED && !plan->json;
    strbuf_printf(gbnf, "thinking ::= any (think-end &cut answer)%s\n", may_end ? "?" : "");
    if (!drafts) return;
    strbuf_printf(gbnf,
                  "| any draft | (blank* | any \"\\n\") bare-draft\n"
                  "draft ::= opener %s lead &cut (led | drafted)\n"
                  "bare-draft ::= %s\n"
                  "drafted ::= any (think-end &cut answer |\n"
                  "    [^>}\\] \\t\\r\\n] blank* (draft | \"\\n\" bare-draft))\n",
                  *plan->format->calls->rules.lead ? "gap" : "",
                  syntax == CALLS_XML ? "lead &cut (tool bare-end | drafted)" : "[]");
}

/* In place of the two above, for a reply that is a series of messages. */
static void append_messages(strbuf *gbnf, const reply_plan *plan) {
    bool must_call = plan->choice == CHOICE_REQUIRED, is_json = plan->json && !must_call;
    strbuf_printf(gbnf,
                  "message ::= think thinking %s %s %s\n"
                  "next ::= \"" MESSAGE_END "\" &cut \"" NEXT_MESSAGE "\" message\n"
                  "thinking ::= any next%s\n"
                  "answer ::= %s\n",
                  must_call ? ""
                            : "| \"" CHANNEL "final\" (\" \"? \"<|constrain|>json\")? \"" MESSAGE
                              "\" answer",
                  plan->json ? "" : "| \"" CHANNEL "commentary" MESSAGE "\" thinking",
                  plan->choice == CHOICE_NONE ? "" : "| call gap",
                  must_call || plan->json ? "" : "?", is_json ? "gap json gap" : "thinking");
}

static void append_root(strbuf *gbnf, const reply_plan *plan) {
    const char *root = plan->think == THINK_OPEN     ? "thinking"
                       : plan->think == THINK_CLOSED ? "answer"
                       : has_channels(plan->format)  ? "message"
                       : is_answer_free(plan)        ? "blank* think &cut thinking | answer"
                       : plan->format->thinks        ? "think &cut thinking | answer"
                                                     : "answer";
    strbuf_printf(gbnf,
                  "root ::= %s\nany ::= &byte*\nblank ::= [ \\t\\r\\n]\ngap ::= [ \\n]{0,%d}\n",
                  root, MAX_GAP);
}

static keel_status write_rules(rule_writer *w, keel_error *err) {
    reply_plan *plan = w->plan;
    append_root(&w->out.gbnf, plan);
    append_marks(&w->out.gbnf, plan->format);
    if (has_channels(plan->format)) {
        append_messages(&w->out.gbnf, plan);
    } else {
        append_thinking(&w->out.gbnf, plan);
        append_answer(w);
    }
    if (w->tool_count) TRY(append_calls(w, err));
    schema_reader reader = {.document = w->schema, .err = err};
    if (plan->json) TRY(schema_append_rules(&reader, &w->out, "json", w->schema, NULL));
    schema_output_finish(&w->out);
    return KEEL_OK;
}

/* Gives each tool its rule, and compiles. It clears `enforced` for a schema that nothing satisfies.
 */
static keel_status link_tools(rule_writer *w, keel_error *err) {
    strbuf *gbnf = &w->out.gbnf;
    size_t size = gbnf->size;
    for (size_t i = 0; i < w->tool_count; i++) {
        strbuf_printf(gbnf, "tool%zu ::= ", i);
        if (w->enforced[i]) strbuf_printf(gbnf, SCHEMA_RULE "%zu\n", i);
        if (!w->enforced[i]) strbuf_puts(gbnf, "any-object\n");
    }
    if (gbnf->failed) return FAIL_MEMORY(err, "the grammar");
    keel_status status = grammar_compile_generated(
        strbuf_slice(gbnf), w->plan->format->tok,
        (rule_query){SCHEMA_RULE, w->enforced, w->tool_count}, &w->plan->rules, err);
    strbuf_truncate(gbnf, size);
    return status;
}

/* A tool that cannot be called would silently send the model to another. */
static keel_status compile_written(rule_writer *w, keel_error *err) {
    bool *before = memcpy(w->enforced + w->tool_count, w->enforced, w->tool_count), changed = false;
    keel_status status = link_tools(w, err);
    for (size_t i = 0; i < w->tool_count && status != KEEL_ERROR_MEMORY; i++) {
        if (before[i] == w->enforced[i]) continue;
        if (w->tools[i].strict)
            return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_CONTRADICTION,
                        "tool '%s': " NO_VALUE_SATISFIES, w->tools[i].name);
        log_line(LOG_WARNING, "tools[%zu]: " NO_VALUE_SATISFIES "; its arguments may be any object",
                 number_of(w, &w->tools[i]));
        changed = true;
    }
    if (!changed) return status;
    grammar_free(w->plan->rules);
    w->plan->rules = NULL;
    return link_tools(w, err);
}

static keel_status compile(reply_plan *plan, const json_t *schema, bool loose, keel_error *err) {
    rule_writer w = {plan, schema, loose, .tools = plan->named ? plan->named : plan->tools};
    w.tool_count = plan->choice == CHOICE_NONE ? 0 : plan->named ? 1 : plan->tool_count;
    w.enforced = NEW_ARRAY(bool, 2 * w.tool_count);
    if (!w.enforced) return FAIL_MEMORY(err, "the grammar");
    keel_status status = write_rules(&w, err);
    if (w.out.gbnf.failed) status = FAIL_MEMORY(err, "the grammar");
    bool written = status == KEEL_OK;
    if (written) status = compile_written(&w, err);
    schema_output_free(&w.out);
    mem_free(w.enforced);
    if (!written || status != KEEL_ERROR_LIMIT || loose || !w.tool_count) return status;
    log_line(LOG_WARNING, "tools: %s; only strict tools' schemas are enforced", err->cause);
    return compile(plan, schema, true, err);
}

keel_status plan_compile_rules(reply_plan *plan, const reply_request *request, keel_error *err) {
    bool has_tools = plan->tool_count && plan->format->syntax != CALLS_UNKNOWN;
    const think_style *style = plan->format->style;
    slice mark = slice_of(plan->think == THINK_CLOSED ? ""
                          : style->answer_start       ? style->answer_start
                          : plan->think == THINK_OPEN ? style->close
                                                      : "");
    if (request->gbnf.size)
        return grammar_compile_after(mark, request->gbnf, plan->format->tok, &plan->rules, err);
    return has_tools || plan->json ? compile(plan, request->schema, false, err) : KEEL_OK;
}
