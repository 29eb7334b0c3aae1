#include "http/link.h"

#include "http/parameter.h"

bool link_next(struct span *rest, struct link *link)
{
    for (*rest = span_trim(*rest); span_starts(*rest, SPAN(","));)
        *rest = span_trim(span_skip(*rest, 1));
    if (!span_starts(*rest, SPAN("<")) || !memchr(rest->ptr, '>', rest->len))
        return false;
    *rest = span_skip(*rest, 1);
    link->target = span_cut(rest, '>');
    link->parameters = http_cut(rest, ',');
    link->relations = http_parameter(link->parameters, SPAN("rel"));
    return true;
}

bool link_has_relation(const struct link *link, struct span relation)
{
    for (struct span rest = link->relations; rest.len;)
        if (span_iequal(span_cut(&rest, ' '), relation))
            return true;
    return false;
}
