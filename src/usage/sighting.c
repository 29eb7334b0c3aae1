#include "usage/sighting.h"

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

/* Censors what was added from offset `start`. */
static void censor_added(struct buf *out, size_t start, const struct sighting *sighting)
{
    if (out->len > start)
        censor_text(sighting->censor, out->ptr + start, out->len - start);
}

/* Censored once it is folded, so that a million ids cost no search each. */
static bool add_path(struct buf *out, const struct sighting *sighting, size_t shortest_id)
{
    const size_t start = out->len;
    const bool folded = text_add_path(out, sighting->texts[ENTRY_PATH], shortest_id);
    censor_added(out, start, sighting);
    return folded;
}

static bool add_endpoint(struct buf *out, const struct sighting *sighting)
{
    const struct span route = sighting->texts[ENTRY_ROUTE];
    const size_t start = out->len;
    text_add_printable(out, sighting->texts[ENTRY_METHOD]);
    censor_added(out, start, sighting);
    buf_add_char(out, ' ');
    if (!route.len)
        return add_path(out, sighting, 1);
    text_add_printable(out, route);
    return memchr(route.ptr, '{', route.len);
}

static void find_endpoint(struct sighting *sighting, struct sighter *sighter)
{
    /* The method, the path and the route lie side by side. */
    const struct span *texts = sighting->texts;
    const struct span all = {texts[ENTRY_METHOD].ptr,
                             (size_t)(texts[ENTRY_SITE].ptr - texts[ENTRY_METHOD].ptr)};
    sighting->path = hash_span(all, sighter->seed);
    struct folded *folded = &sighter->recent[sighting->path % COUNT_OF(sighter->recent)];
    if (folded->path != sighting->path) {
        buf_clear(&sighter->scratch);
        folded->path = sighting->path;
        folded->has_id = add_endpoint(&sighter->scratch, sighting);
        folded->endpoint = hash_span(buf_span(&sighter->scratch), sighter->seed);
    }
    sighting->endpoint = folded->endpoint;
    sighting->has_id = folded->has_id;
}

static uint64_t find_caller(const struct sighting *sighting, struct sighter *sighter)
{
    if (sighting->entry->caller_kind == USAGE_ADDRESS)
        return hash_anonymous(sighting->entry->address);
    if (sighting->entry->caller_kind == USAGE_KEY)
        return caller_hash(sighting->texts[ENTRY_CALLER], true);
    buf_clear(&sighter->scratch); /* a report asks for it by the name that was shown */
    sighting_add_caller(&sighter->scratch, sighting);
    return caller_hash(buf_span(&sighter->scratch), false);
}

void sighting_init(struct sighting *sighting, struct entry *entry, struct sighter *sighter)
{
    char *texts[ENTRY_TEXTS], *text = entry->texts;
    for (size_t i = 0; i < ENTRY_TEXTS; text += entry->lengths[i++]) {
        texts[i] = text;
        sighting->texts[i] = (struct span){text, entry->lengths[i]};
    }
    sighting->entry = entry;
    sighting->censor = &sighter->censor;
    if (entry->caller_kind == USAGE_SUBJECT) /* which may well be a random id, and is shown even so */
        censor_keys(sighter->censor.keyring, texts[ENTRY_CALLER] + strlen(SUBJECT_PREFIX),
                    entry->lengths[ENTRY_CALLER] - strlen(SUBJECT_PREFIX));
    sighting->caller = find_caller(sighting, sighter);
    sighting->address = hash_address(&entry->address, sighter->seed);
    sighting->site = hash_pair(censor_text(&sighter->censor, texts[ENTRY_SITE], entry->lengths[ENTRY_SITE]),
                               entry->site_is_agent ? sighting->address : 0);
    sighting->limit =
        entry->lengths[ENTRY_LIMIT] ? hash_span(sighting->texts[ENTRY_LIMIT], sighter->seed) : 0;
    find_endpoint(sighting, sighter);
}

void sighting_add_caller(struct buf *out, const struct sighting *sighting)
{
    if (sighting->entry->caller_kind == USAGE_ADDRESS)
        sighting_add_network(out, sighting);
    else
        text_add_printable(out, sighting->texts[ENTRY_CALLER]);
}

void sighting_add_endpoint(struct buf *out, const struct sighting *sighting)
{
    add_endpoint(out, sighting);
}

void sighting_add_path(struct buf *out, const struct sighting *sighting)
{
    add_path(out, sighting, SHORTEST_SECRET);
}

void sighting_add_site(struct buf *out, const struct sighting *sighting)
{
    const struct span site = sighting->texts[ENTRY_SITE];
    text_add_printable(out, site.len ? site : SPAN("no user agent"));
    if (sighting->entry->site_is_agent) {
        buf_add(out, SPAN(" from "));
        sighting_add_address(out, sighting);
    }
}

void sighting_add_address(struct buf *out, const struct sighting *sighting)
{
    char text[IP_TEXT_SIZE];
    buf_add(out, ip_format(&sighting->entry->address, text));
}

void sighting_add_network(struct buf *out, const struct sighting *sighting)
{
    char text[SUBJECT_TEXT_SIZE];
    buf_add(out, address_subject(&sighting->entry->address, text));
}

void sighting_add_limit(struct buf *out, const struct sighting *sighting)
{
    text_add_printable(out, sighting->texts[ENTRY_LIMIT]);
}
