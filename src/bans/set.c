#include "bans/set.h"

#include <stdlib.h>

#include "bans/subject.h"
#include "base/hash.h"

/* As with budgets, a seeded 64-bit hash stands for the name. */
struct ban_name {
    uint64_t hash;
    const struct ban *ban; /* NULL in an empty slot */
};

static struct ban_name *slot_of(const struct ban_set *set, uint64_t hash)
{
    size_t at = hash & (set->name_slots - 1);
    while (set->names[at].ban && set->names[at].hash != hash)
        at = (at + 1) & (set->name_slots - 1);
    return &set->names[at];
}

static uint64_t hash_name(struct span kind, struct span value)
{
    return hash_span(value, hash_span(kind, hash_seed));
}

static void add_name(struct ban_set *set, struct span subject, const struct ban *ban)
{
    const struct span kind = span_cut(&subject, ':');
    const uint64_t hash = hash_name(kind, subject);
    struct ban_name *slot = slot_of(set, hash);
    *slot = (struct ban_name){hash, ban_longer(slot->ban, ban)};
}

/* Lists write some bytes of a name as %XX, as in "account:Acme%20Inc", so both readings are banned. */
static void add_names(struct ban_set *set, const struct ban *ban)
{
    char decoded[BAN_SUBJECT_MOST];
    size_t len = 0;
    for (struct span rest = ban->subject; rest.len && len < sizeof decoded;)
        decoded[len++] = percent_next(&rest);
    add_name(set, ban->subject, ban);
    add_name(set, (struct span){decoded, len}, ban);
}

static bool index_names(struct ban_set *set, size_t network_count)
{
    set->has_names = network_count < set->count;
    if (!set->has_names)
        return true;
    for (set->name_slots = 4; set->name_slots < 4 * (set->count - network_count);)
        set->name_slots *= 2;
    if (!(set->names = calloc(set->name_slots, sizeof *set->names)))
        return false;
    for (size_t at = 0, network = 0; at < set->count; at++) {
        if (network < network_count && set->network_bans[network] == at)
            network++;
        else
            add_names(set, &set->bans[at]);
    }
    return true;
}

static bool index_bans(struct ban_set *set)
{
    struct cidr *networks = malloc((set->count + 1) * sizeof *networks);
    set->network_bans = malloc((set->count + 1) * sizeof *set->network_bans);
    size_t count = 0;
    for (size_t at = 0; networks && set->network_bans && at < set->count; at++)
        if (ban_subject_network(set->bans[at].subject, &networks[count]))
            set->network_bans[count++] = (uint32_t)at;
    void *memory = networks && set->network_bans ? malloc(ip_set_size(count)) : NULL;
    if (memory)
        set->networks = ip_set_init(memory, networks, count);
    free(networks);
    return memory && index_names(set, count);
}

static int compare_edits(const void *left, const void *right)
{
    const struct ban *a = left, *b = right;
    if (a->edited_us != b->edited_us)
        return a->edited_us > b->edited_us ? -1 : 1;
    return a->subject.ptr < b->subject.ptr ? -1 : 1;
}

static bool read_bans(struct ban_set *set, struct span lines, uint64_t now_ms)
{
    struct buf bans = {0};
    buf_reserve(&bans, 1);
    for (struct ban ban; ban_next(&lines, &ban);) {
        if (ban.until_ms > now_ms)
            buf_add(&bans, (struct span){(const char *)&ban, sizeof ban});
        set->until_ms = MAX(set->until_ms, ban.until_ms);
    }
    set->bans = (void *)bans.ptr;
    set->count = bans.len / sizeof *set->bans;
    if (!bans.failed)
        qsort(set->bans, set->count, sizeof *set->bans, compare_edits);
    return !bans.failed;
}

struct ban_set *ban_set_new(struct span lines, uint64_t now_ms)
{
    struct ban_set *set = calloc(1, sizeof *set);
    if (!set)
        return NULL;
    set->holds = 1;
    set->text = span_dup(lines);
    if (set->text && read_bans(set, (struct span){set->text, lines.len}, now_ms) && index_bans(set))
        return set;
    ban_set_release(set);
    return NULL;
}

struct ban_set *ban_set_hold(struct ban_set *set)
{
    if (set)
        atomic_fetch_add(&set->holds, 1);
    return set;
}

void ban_set_release(struct ban_set *set)
{
    if (!set || atomic_fetch_sub(&set->holds, 1) > 1)
        return;
    free(set->names);
    free(set->network_bans);
    free((void *)set->networks);
    free(set->bans);
    free(set->text);
    free(set);
}

static const struct ban *find_in_networks(const struct ban_set *set, const struct ip *address)
{
    const struct ban *ban = NULL;
    for (const struct ip_set_entry *entry = ip_set_find(set->networks, address); entry;
         entry = entry->enclosing)
        ban = ban_longer(ban, &set->bans[set->network_bans[entry->position]]);
    return ban;
}

const struct ban *ban_set_find_address(const struct ban_set *set, const struct ip *address)
{
    const struct ban *ban = find_in_networks(set, address);
    if (ip_is_v4(address))
        return ban;
    const struct ip carried = ip_subscriber(address); /* as by NAT64 or 6to4 */
    return ip_is_v4(&carried) ? ban_longer(ban, find_in_networks(set, &carried)) : ban;
}

const struct ban *ban_set_find_named(const struct ban_set *set, struct span kind, struct span value)
{
    return set->has_names ? slot_of(set, hash_name(kind, value))->ban : NULL;
}
