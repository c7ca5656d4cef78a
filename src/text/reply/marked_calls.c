/* Calls that are a head, a name, a middle, the arguments and a tail, as the format's forms say. */
#include "text/reply/forms.h"
#include "text/reply/parser.h"

static const call_format *calls_of(const reply_parser *p) {
    return p->plan->format->calls;
}

static void read_name(reply_parser *p, char byte) {
    slice middle = slice_of(calls_of(p)->forms.middle);
    bool starts_middle = byte == *middle.data && !strchr(strbuf_string(&p->name), byte);
    if ((is_blank(byte) && p->name.size && !starts_middle) ||
        p->name.size >= MAX_TOOL_NAME_SIZE + middle.size) {
        parser_abandon_call(p, byte);
        return;
    }
    strbuf_putc(&p->held, byte);
    if (p->name.size || !is_blank(byte)) strbuf_putc(&p->name, byte);
    if (p->name.size <= middle.size || !slice_ends_with(strbuf_slice(&p->name), middle)) return;
    strbuf_truncate(&p->name, p->name.size - middle.size);
    if (calls_of(p)->notation)
        literals_start(p);
    else
        p->state = read_json_arguments;
}

/* Adds the byte to `word`, and matches that. */
static verdict match_more(reply_parser *p, char byte, const char *form) {
    strbuf_putc(&p->word, byte);
    return match_form(p->plan, form, strbuf_slice(&p->word));
}

void read_call_head(reply_parser *p, char byte) {
    verdict head = match_more(p, byte, calls_of(p)->forms.head);
    if (head == DIFFERS) {
        parser_abandon_call(p, byte);
        return;
    }
    strbuf_putc(&p->held, byte);
    if (head != MATCHES) return;
    strbuf_truncate(&p->word, 0);
    p->state = read_name;
}

void read_call_tail(reply_parser *p, char byte) {
    const call_forms *forms = &calls_of(p)->forms;
    verdict end = match_more(p, byte, forms->end);
    verdict again =
        forms->again ? match_form(p->plan, forms->again, strbuf_slice(&p->word)) : DIFFERS;
    if (end == MATCHES || again == MATCHES)
        parser_leave_call(p, end == MATCHES ? read_content : read_name);
    else if (end == DIFFERS && again == DIFFERS)
        parser_reread(p, &p->word, read_content);
}
