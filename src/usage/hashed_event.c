#include "usage/hashed_event.h"

#include "base/hash.h"
#include "policy/caller.h"
#include "usage/text.h"

#define ADDRESS_PREFIX "ip:"

/* A path's segment of this length that looks like an identifier may be a secret, so it is not logged. */
enum { SHORTEST_SECRET = 16 };

static uint64_t mark_caller(uint64_t hash, bool is_key)
{
    return hash << 2 | 2 | is_key;
}

static uint64_t hash_address(const struct ip *address, uint64_t seed)
{
    return hash_span((struct span){(const char *)address->bytes, sizeof address->bytes}, seed);
}

static uint64_t hash_anonymous(struct ip address)
{
    const struct ip network = ip_subscriber(&address);
    return mark_caller(hash_address(&network, 0), false);
}

uint64_t caller_hash(struct span name, bool is_key)
{
    if (!is_key && span_starts(name, SPAN(ADDRESS_PREFIX))) {
        struct span rest = span_skip(name, strlen(ADDRESS_PREFIX));
        struct ip address;
        if (ip_parse(span_cut(&rest, '/'), &address))
            return hash_anonymous(address);
    }
    return mark_caller(hash_span(name, 0), is_key);
}

/* Redacts what was added from offset `start`. */
static void redact_added(struct buf *out, size_t start, const struct hashed_event *event)
{
    if (out->len > start)
        redact_text(event->redactor, out->ptr + start, out->len - start);
}

/* Ids become {id} before secrets are sought, so that a million paths that differ only by id need one search.
 */
static bool add_path(struct buf *out, const struct hashed_event *event, size_t shortest_id)
{
    const size_t start = out->len;
    const bool has_id = text_add_path(out, event->texts[EVENT_PATH], shortest_id);
    redact_added(out, start, event);
    return has_id;
}

static bool add_endpoint(struct buf *out, const struct hashed_event *event)
{
    const struct span route = event->texts[EVENT_ROUTE];
    const size_t start = out->len;
    text_add_printable(out, event->texts[EVENT_METHOD]);
    redact_added(out, start, event);
    buf_add_char(out, ' ');
    if (!route.len)
        return add_path(out, event, 1);
    text_add_printable(out, route);
    return memchr(route.ptr, '{', route.len);
}

static void find_endpoint(struct hashed_event *event, struct event_hasher *hasher)
{
    /* The method, the path and the route lie side by side. */
    const struct span *texts = event->texts;
    const struct span all = {texts[EVENT_METHOD].ptr,
                             (size_t)(texts[EVENT_CALL_SITE].ptr - texts[EVENT_METHOD].ptr)};
    event->path = hash_span(all, hasher->seed);
    struct recent_path *recent = &hasher->recent[event->path % COUNT_OF(hasher->recent)];
    if (recent->path != event->path) {
        buf_clear(&hasher->scratch);
        recent->path = event->path;
        recent->has_id = add_endpoint(&hasher->scratch, event);
        recent->endpoint = hash_span(buf_span(&hasher->scratch), hasher->seed);
    }
    event->endpoint = recent->endpoint;
    event->has_id = recent->has_id;
}

static uint64_t find_caller(const struct hashed_event *event, struct event_hasher *hasher)
{
    if (event->packed->caller_kind == USAGE_ADDRESS)
        return hash_anonymous(event->packed->address);
    if (event->packed->caller_kind == USAGE_KEY)
        return caller_hash(event->texts[EVENT_CALLER], true);
    buf_clear(&hasher->scratch); /* hash the printable name, since that is what a report asks for */
    event_add_caller(&hasher->scratch, event);
    return caller_hash(buf_span(&hasher->scratch), false);
}

void hashed_event_init(struct hashed_event *event, struct packed_event *packed, struct event_hasher *hasher)
{
    char *texts[EVENT_TEXTS], *text = packed->texts;
    for (size_t i = 0; i < EVENT_TEXTS; text += packed->lengths[i++]) {
        texts[i] = text;
        event->texts[i] = (struct span){text, packed->lengths[i]};
    }
    event->packed = packed;
    event->amounts = text;
    event->redactor = &hasher->redactor;
    if (packed->caller_kind == USAGE_SUBJECT) /* keys alone: a subject that looks random is still shown */
        redact_keys(hasher->redactor.keyring, texts[EVENT_CALLER] + strlen(SUBJECT_PREFIX),
                    packed->lengths[EVENT_CALLER] - strlen(SUBJECT_PREFIX));
    if (packed->lengths[EVENT_MODEL]) /* a fine-tuned model's name looks random too */
        redact_keys(hasher->redactor.keyring, texts[EVENT_MODEL], packed->lengths[EVENT_MODEL]);
    event->caller = find_caller(event, hasher);
    event->address = hash_address(&packed->address, hasher->seed);
    event->call_site =
        hash_pair(redact_text(&hasher->redactor, texts[EVENT_CALL_SITE], packed->lengths[EVENT_CALL_SITE]),
                  packed->has_no_call_site ? event->address : 0);
    event->limit = packed->lengths[EVENT_LIMIT] ? hash_span(event->texts[EVENT_LIMIT], hasher->seed) : 0;
    find_endpoint(event, hasher);
}

void event_add_caller(struct buf *out, const struct hashed_event *event)
{
    if (event->packed->caller_kind == USAGE_ADDRESS)
        event_add_network(out, event);
    else
        text_add_printable(out, event->texts[EVENT_CALLER]);
}

void event_add_endpoint(struct buf *out, const struct hashed_event *event)
{
    add_endpoint(out, event);
}

void event_add_path(struct buf *out, const struct hashed_event *event)
{
    add_path(out, event, SHORTEST_SECRET);
}

void event_add_call_site(struct buf *out, const struct hashed_event *event)
{
    const struct span call_site = event->texts[EVENT_CALL_SITE];
    text_add_printable(out, call_site.len ? call_site : SPAN("no user agent"));
    if (event->packed->has_no_call_site) {
        buf_add(out, SPAN(" from "));
        event_add_address(out, event);
    }
}

void event_add_address(struct buf *out, const struct hashed_event *event)
{
    char text[IP_TEXT_SIZE];
    buf_add(out, ip_format(&event->packed->address, text));
}

void event_add_network(struct buf *out, const struct hashed_event *event)
{
    char text[SUBJECT_TEXT_SIZE];
    buf_add(out, address_subject(&event->packed->address, text));
}

void event_add_model(struct buf *out, const struct hashed_event *event)
{
    text_add_printable(out, event->texts[EVENT_MODEL]);
}

void event_add_account(struct buf *out, const struct hashed_event *event)
{
    const size_t start = out->len;
    text_add_printable(out, event->texts[EVENT_ACCOUNT]);
    if (event->packed->caller_kind == USAGE_SUBJECT &&
        out->len > start) /* only there can a caller choose it */
        redact_keys(event->redactor->keyring, out->ptr + start, out->len - start);
}

void event_add_limit(struct buf *out, const struct hashed_event *event)
{
    text_add_printable(out, event->texts[EVENT_LIMIT]);
}
