#include "generate/plan.h"

static keel_status index_pieces(generator *g, keel_error *err) {
    return g->pieces ? KEEL_OK : piece_index_create(g->vocab, &g->pieces, err);
}

keel_status generator_share(generator *g, const chat_template *chat, keel_error *err) {
    TRY(index_pieces(g, err));
    if (chat) TRY(reply_format_detect(chat, g->vocab, &g->format, err));
    g->chat = chat;
    return KEEL_OK;
}

void generator_close(generator *g) {
    reply_format_free(g->format);
    piece_index_free(g->pieces);
}

static keel_status render_conversation(completion_plan *plan, keel_error *err) {
    chat_prompt chat = plan->request->chat;
    json_t *marked;
    jinja_output prompt = {0};
    keel_status status =
        pictures_take(&plan->pictures, plan->model->eyes, chat.messages, chat.bound, &marked, err);
    if (marked) chat.messages = marked;
    if (status == KEEL_OK) status = chat_prompt_render(&chat, &prompt, &plan->start, err);
    if (status == KEEL_OK)
        status = marked ? pictures_tokenize(&plan->pictures, chat.template, plan->model->vocab,
                                            &prompt, chat.bound, &plan->rendered, err)
                        : chat_encode(chat.template, &prompt, chat.bound, &plan->rendered, err);
    jinja_output_free(&prompt);
    json_decref(marked);
    return status;
}

keel_status completion_plan_prompt(completion_plan *plan, generator *g,
                                   const completion_request *request, keel_error *err) {
    bool is_chat = request->chat.messages;
    plan->model = g;
    plan->request = request;
    plan->prompts = is_chat ? &plan->rendered : request->prompts;
    plan->prompt_count = is_chat ? 1 : request->prompt_count;
    return is_chat ? render_conversation(plan, err) : KEEL_OK;
}

static keel_status plan_reply(completion_plan *plan, keel_error *err) {
    const completion_request *r = plan->request;
    const generator *g = plan->model;
    /* A reply's plan takes an empty grammar for none, and it is a mistake. */
    if (r->form.gbnf.data && !r->form.gbnf.size) TRY(form_check(&r->form, g->vocab, err));
    if (r->chat.template != g->chat)
        TRY(reply_format_detect(r->chat.template, g->vocab, &plan->own_format, err));
    plan->format = plan->own_format ? plan->own_format : g->format;
    reply_request wanted = {.start = plan->start,
                            .tools = r->chat.tools,
                            .tool_choice = r->tool_choice,
                            .single_call = r->single_call,
                            .json = r->form.json,
                            .schema = r->form.schema,
                            .gbnf = r->form.gbnf,
                            .inline_reasoning = r->handling == REPLY_INLINE_REASONING};
    TRY(reply_plan_create(plan->format, &wanted, &plan->reply, err));
    plan->rules = reply_plan_grammar(plan->reply, &plan->matching);
    return KEEL_OK;
}

static keel_status plan_verbatim(completion_plan *plan, keel_error *err) {
    const completion_request *r = plan->request;
    if (r->tool_choice || r->chat.tools)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give a conversation in place of the prompt",
                    "tool calls are read only from the answer to a conversation");
    TRY(form_compile(&r->form, plan->model->vocab, &plan->own_rules, err));
    plan->rules = plan->own_rules;
    return KEEL_OK;
}

keel_status completion_plan_form(completion_plan *plan, keel_error *err) {
    const completion_request *r = plan->request;
    bool is_parsed = r->chat.messages && r->handling != REPLY_VERBATIM;
    TRY(is_parsed ? plan_reply(plan, err) : plan_verbatim(plan, err));
    /* Under the caller's own grammar the space is part of the match. */
    plan->drops_first_space =
        r->is_message && !plan->start.is_prefilled && !plan->own_rules && !r->form.gbnf.data;
    return plan->rules ? index_pieces(plan->model, err) : KEEL_OK;
}

void completion_plan_close(completion_plan *plan) {
    grammar_free(plan->own_rules);
    reply_plan_free(plan->reply);
    reply_format_free(plan->own_format);
    strbuf_free(&plan->start.written);
    token_list_free(&plan->rendered);
    pictures_close(&plan->pictures);
}
