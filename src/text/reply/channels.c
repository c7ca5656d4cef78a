/* gpt-oss's replies are a series of messages. The header of each names its channel, and for a call
 * its recipient. The analysis channel is the reasoning, and the others are content. */
#include "text/reply/forms.h"
#include "text/reply/parser.h"

enum { LONGEST_HEADER = 2 * MAX_TOOL_NAME_SIZE };

static strbuf *sink_of(reply_parser *p) {
    return p->in_analysis && !p->plan->inline_reasoning ? &p->reasoning.text : &p->content.text;
}

/* The template refuses a conversation whose content holds its own marks. */
static void mark_inline_reasoning(reply_parser *p, const char *mark) {
    if (p->in_analysis && p->plan->inline_reasoning) strbuf_puts(&p->content.text, mark);
}

void read_message(reply_parser *p, char byte) {
    strbuf *sink = sink_of(p);
    if (p->plan->json && !p->in_analysis) { /* its strings may hold anything */
        p->spoke |= !is_blank(byte) || p->plan->after_text;
        if (p->spoke) strbuf_putc(sink, byte);
    } else if (parser_seek(p, byte, MESSAGE_END, sink)) {
        strbuf_truncate(&p->held, 0);
        mark_inline_reasoning(p, "</think>");
        p->in_analysis = false;
        p->state = read_header;
    }
}

/* What follows the first `label` in the header, up to a space or a mark. */
static slice header_field(slice header, const char *label) {
    const char *start = memmem(header.data, header.size, label, strlen(label));
    if (!start) return slice_of("");
    start += strlen(label);
    return (slice){start, strcspn(start, "< \n")};
}

static void start_message(reply_parser *p) {
    slice header = strbuf_slice(&p->held), recipient = header_field(header, "to=");
    if (p->plan->choice != CHOICE_NONE && recipient.size > strlen(FUNCTIONS) &&
        slice_starts_with(recipient, slice_of(FUNCTIONS))) {
        strbuf_append(&p->name, recipient.data + strlen(FUNCTIONS),
                      recipient.size - strlen(FUNCTIONS));
        p->state = read_json_arguments;
        return;
    }
    /* A message to a tool that the client does not have, such as its browser, is not for the user.
     */
    p->in_analysis = strstr(header.data, CHANNEL "analysis") ||
                     (recipient.size && !slice_is(recipient, "assistant"));
    strbuf_truncate(&p->held, 0);
    bool is_tagged =
        p->plan->inline_reasoning &&
        (p->in_analysis || slice_ends_with(strbuf_slice(&p->content.text), slice_of("</think>")));
    if (sink_of(p)->size && !is_tagged && !(p->plan->json && !p->in_analysis))
        strbuf_puts(&p->held, "\n\n");
    mark_inline_reasoning(p, "<think>");
    p->state = read_message;
}

static verdict starts_header(const reply_parser *p) {
    static const char *const starts[] = {" " CHANNEL, " to=", " " NEXT_MESSAGE, " " MESSAGE_END};
    verdict best = DIFFERS;
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        verdict each = match_form(p->plan, starts[i], strbuf_slice(&p->held));
        best = MAX(best, each);
    }
    return best;
}

void read_header(reply_parser *p, char byte) {
    strbuf_putc(&p->held, byte);
    if (starts_header(p) == DIFFERS || p->held.size > LONGEST_HEADER) {
        parser_release(p, p->held.size, &p->content.text);
        p->state = read_message;
    } else if (slice_ends_with(strbuf_slice(&p->held), slice_of(MESSAGE))) {
        start_message(p);
    }
}

void channels_cut_off(reply_parser *p) {
    bool is_text = p->state == read_message
                       ? !p->in_analysis || without_blanks(strbuf_slice(&p->held)).size
                       : p->state == read_header && starts_header(p) != MATCHES && !p->call_count;
    if (is_text) parser_release(p, p->held.size, sink_of(p));
    strbuf_truncate(&p->held, 0);
}
