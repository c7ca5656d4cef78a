/* What a chat model writes: reasoning, content and tool calls. A format belongs to a model, a plan
 * to a request, and a parser to one reply. docs/guides/tool-calls.md has the formats.
 *
 * First reply_prompt_tokens, then reply_plan_create. For each token: reply_piece, then any stop
 * strings, then reply_parser_push, then reply_parser_next until it gives false. */
#pragma once

#include "text/chat.h"
#include "text/sampler.h"

/* Immutable: any number of threads may share one. */
typedef struct reply_format reply_format;

/* Finds the format by what the template writes. One with no known form of tool call is no failure.
 * `tok` must outlive the format. */
keel_status reply_format_detect(const chat_template *chat, const tokenizer *tok,
                                reply_format **format, keel_error *err);
void reply_format_free(reply_format *format);

/* Such as "Hermes", or NULL if there is no known form of tool call. */
const char *reply_format_name(const reply_format *format);

/* A token's text, for the parser. Markers such as [TOOL_CALLS] are control tokens: this shows
 * those, and gives nothing for the other control tokens. */
slice reply_piece(const reply_format *format, token_id token);

typedef enum { THINK_MAY_OPEN, THINK_OPEN, THINK_CLOSED } think_state;

/* Where the prompt leaves off. Start from {0}, and free `written` even after a failure. */
typedef struct {
    think_state think;
    bool is_prefilled;
    strbuf written; /* of the reasoning if that is open, and otherwise of the answer */
} reply_start;

/* As chat_render_tokens and chat_render_text. With `prefill`, a last message from the assistant
 * that makes no call is the start of the reply, and the prompt ends inside it. */
keel_status reply_prompt_tokens(const chat_template *chat, const chat_request *request,
                                bool prefill, token_list *tokens, reply_start *start,
                                keel_error *err);
keel_status reply_prompt_text(const chat_template *chat, const chat_request *request, bool prefill,
                              strbuf *text, keel_error *err);

/* As chat_render, for a caller that changes the prompt before it is encoded. */
keel_status reply_prompt_render(const chat_template *chat, const chat_request *request,
                                bool may_continue, jinja_output *prompt, reply_start *start,
                                keel_error *err);

/* Whether the model's reasoning or answer cannot be shown, or given back, as it was written. */
bool reply_needs_parsing(const chat_template *chat);

/* A budget of `tokens` for a reply that starts so. */
reasoning_budget reply_budget(const chat_template *chat, think_state think, size_t tokens,
                              slice message);

/* Start from {0}. Nothing here is needed once the plan is made. */
typedef struct {
    reply_start start;
    const json_t *tools, *tool_choice; /* OpenAI's fields as they came, unchecked, or NULL */
    bool single_call;                  /* parallel_tool_calls is false */
    bool json;                         /* the content must be JSON */
    const json_t *schema;              /* for `json`; NULL is any object */
    slice gbnf;                        /* the user's own grammar; not with `json` or tools */
    bool inline_reasoning;             /* leave a think block in the content */
} reply_request;

/* Immutable likewise. Its format must outlive it. */
typedef struct reply_plan reply_plan;

/* Any failure but KEEL_ERROR_MEMORY is the request's fault. In a tool that is not strict, a keyword
 * that cannot be enforced is passed over, with a warning in the log. */
keel_status reply_plan_create(const reply_format *format, const reply_request *request,
                              reply_plan **plan, keel_error *err);
void reply_plan_free(reply_plan *plan);

/* What to give grammar_matcher_create, or NULL if the reply is free. Both last as the plan does. */
const grammar *reply_plan_grammar(const reply_plan *plan, matcher_options *options);

/* One thread at a time. Its plan must outlive it. */
typedef struct reply_parser reply_parser;

/* The calls' ids come from `id_seed`: give each parser a new random number. */
keel_status reply_parser_create(const reply_plan *plan, uint64_t id_seed, reply_parser **parser,
                                keel_error *err);
void reply_parser_free(reply_parser *parser);

/* `text` may be cut anywhere, and hold any bytes: those that are not UTF-8 become U+FFFD. These two
 * fail only for memory, and the failure lasts. */
keel_status reply_parser_push(reply_parser *parser, slice text, keel_error *err);

/* At the end of the reply, whatever ended it: lets go of all that was held back. Calls at the end
 * of unclosed reasoning are made only if the model itself ended the reply. */
keel_status reply_parser_finish(reply_parser *parser, bool by_end_token, keel_error *err);

typedef enum { REPLY_REASONING, REPLY_CONTENT, REPLY_CALL } reply_part;

typedef struct {
    reply_part part;
    slice text;            /* whole characters; for a call, more of its `arguments`, or nothing */
    size_t index;          /* of the call */
    const char *id, *name; /* in a call's first delta, and otherwise NULL */
} reply_delta;

/* Takes what is new, until it gives false. A delta lasts until the next push or finish. A caller
 * that does not stream waits until the finish, and so gets one delta for each part and call. */
bool reply_parser_next(reply_parser *parser, reply_delta *delta);

/* After the finish: whether there are calls, and all of them are whole. */
bool reply_parser_called(const reply_parser *parser);
