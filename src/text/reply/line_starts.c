/* A call that lacks its opening mark. It counts only at the start of a line, outside a code fence,
 * and with the name of one of the tools. */
#include "text/reply/forms.h"
#include "text/reply/parser.h"

void read_line_start(reply_parser *p, char byte) {
    const call_format *calls = p->plan->format->calls;
    strbuf_putc(&p->line, byte);
    slice text = strbuf_slice(&p->line);
    verdict fence = match_form(p->plan, CODE_FENCE, text), call = DIFFERS;
    for (size_t i = 0; i < COUNT_OF(calls->bare_starts) && !p->fenced; i++) {
        const char *form = calls->bare_starts[i];
        verdict each = form ? match_form(p->plan, form, text) : DIFFERS;
        call = MAX(call, each);
    }
    if (fence == MATCHES) p->fenced = !p->fenced;
    if (call == MATCHES)
        parser_reread(p, &p->line, calls->reader);
    else if (fence == MATCHES || (fence == DIFFERS && call == DIFFERS))
        parser_reread(p, &p->line, read_content);
}
