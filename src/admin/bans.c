#include "admin/bans.h"

#include "admin/operations.h"
#include "bans/follower.h"
#include "base/clock.h"
#include "base/printable.h"
#include "base/subject_name.h"
#include "policy/bans.h"
#include "routes/field.h"

enum { BANS_MOST = 1000 };

struct ban_list {
    json_t *bans;
    size_t most, total;
    struct span search;
    struct buf encoded;       /* the search, as a subject would have it */
    const struct ip *address; /* if the search is one */
};

static bool is_wanted(const struct ban_list *list, struct span subject)
{
    struct cidr network;
    if (list->address && ban_subject_network(subject, &network))
        return cidr_contains(&network, 1, list->address);
    return list->search.len == 0 || span_icontains(subject, list->search) ||
           (list->encoded.len && span_icontains(subject, buf_span(&list->encoded)));
}

json_t *manual_ban_json(const struct ban *ban, uint64_t now_ns)
{
    const uint64_t left_ms = ban->until_ms - MIN(ban->until_ms, now_ns / NS_PER_MS);
    return json_pack("{so ss sI si}", "subject", json_text(ban->subject), "limit", BAN_RULE_NAME,
                     "seconds_left", (json_int_t)divide_up(left_ms, 1000), "strikes", 0);
}

static void add_manual_bans(struct ban_list *list, const struct ban_set *manual)
{
    const uint64_t now_ns = clock_wall_ns();
    for (const struct ban *ban = manual->bans; ban < manual->bans + manual->count; ban++)
        if (ban->until_ms > now_ns / NS_PER_MS && is_wanted(list, ban->subject) && list->total++ < list->most)
            json_array_append_new(list->bans, manual_ban_json(ban, now_ns));
}

static void add_ban(void *context, const struct weir_ban *ban)
{
    struct ban_list *list = context;
    if (is_wanted(list, span_of(ban->label)) && list->total++ < list->most)
        json_array_append_new(list->bans,
                              json_pack("{so ss% sI sI}", "subject", json_text(span_of(ban->label)), "limit",
                                        ban->limit, limit_name_in(ban->limit).len, "seconds_left",
                                        (json_int_t)divide_up(ban->left_ns, NS_PER_S), "strikes",
                                        (json_int_t)ban->strikes));
}

json_t *bans_list(struct budgets *budgets, const struct ban_set *manual, struct span search, size_t most,
                  struct error *error)
{
    struct ip address;
    struct ban_list list = {json_array(), most, 0, search,
                            .address = ip_parse(search, &address) ? &address : NULL};
    subject_add_typed_piece(&list.encoded, search);
    json_t *json = NULL;
    const bool read = budgets->ops->each_ban(budgets, add_ban, &list, error);
    if (manual)
        add_manual_bans(&list, manual);
    if (read && !(json = json_pack("{sO sI}", "bans", list.bans, "total", (json_int_t)list.total)))
        error_format(error, "out of memory");
    json_decref(list.bans);
    buf_fini(&list.encoded);
    return json;
}

/* A subject is listed in printable form, so the name that comes back may not be its own bytes. */
struct ban_search {
    struct span shown;
    struct buf spelled, printable, name;
};

static void match_shown(void *context, const struct weir_ban *ban)
{
    struct ban_search *search = context;
    struct span label = span_of(ban->label), value = label;
    span_cut(&value, ':');
    const struct span names[] = {label, value};
    for (size_t i = 0; i < COUNT_OF(names) && !search->name.len; i++) {
        buf_clear(&search->printable);
        text_add_printable(&search->printable, names[i]);
        if (span_equal(buf_span(&search->printable), search->shown) ||
            span_equal(names[i], buf_span(&search->spelled)))
            buf_add(&search->name, names[i]);
    }
}

static bool lift_from_limits(struct budgets *budgets, struct span shown, size_t *lifted, struct error *error)
{
    struct ban_search search = {.shown = shown};
    subject_add_typed(&search.spelled, shown);
    const bool done =
        budgets->ops->each_ban(budgets, match_shown, &search, error) &&
        budgets_lift_named(budgets, search.name.len ? buf_span(&search.name) : shown, lifted, error);
    buf_fini(&search.spelled);
    buf_fini(&search.printable);
    buf_fini(&search.name);
    return done;
}

/* An address may be banned as part of a network, which lifting the address does not end. */
static enum key_result explain_no_ban(struct ban_store *store, struct span subject, struct error *error)
{
    struct cidr named, network;
    struct buf text = {0};
    struct span lines = {0};
    if (ban_subject_network(subject, &named))
        bans_read(store, &text, &lines, error);
    error_format(error, NOT_BANNED);
    for (struct ban ban; ban_next(&lines, &ban);)
        if (ban.until_ms > clock_wall_ns() / NS_PER_MS && ban_subject_network(ban.subject, &network) &&
            cidr_contains(&network, 1, &named.first))
            error_format(error, "that is not banned by itself, but the network %.*s is; lift that",
                         SPAN_ARG(ban.subject));
    buf_fini(&text);
    return KEY_NOT_FOUND;
}

enum key_result bans_lift(struct store *store, struct audit_entry *entry, struct span shown, size_t *lifted,
                          struct error *error)
{
    struct ban_subjects names = {0};
    size_t by_hand = 0;
    ban_subjects_add(&names, shown, error);                        /* in the list's spelling, if it has one */
    const bool has_begun = bans_begin_audit(entry, &names, error); /* any other name may be a secret */
    ban_subjects_add_as_written(&names, shown);
    enum key_result result = KEY_FAILED;
    if (has_begun && lift_from_limits(store->budgets, shown, lifted, error) &&
        bans_remove(store->bans, &names, &by_hand, error)) {
        struct span spellings = buf_span(&names.text);
        *lifted += by_hand;
        result = *lifted ? KEY_OK : explain_no_ban(store->bans, span_cut(&spellings, '\n'), error);
    }
    if (result == KEY_OK)
        audit_note(entry, "lifted", json_integer((json_int_t)*lifted));
    if (result == KEY_OK && !entry->target)
        entry->target = audit_text(shown);
    ban_subjects_fini(&names);
    return result;
}

json_t *api_list_bans(struct api_request *request)
{
    ban_follower_refresh(request->host->bans);
    struct ban_set *manual = ban_follower_hold(request->host->bans);
    json_t *list = bans_list(request->host->store->budgets, manual, span_of(api_parameter(request, "search")),
                             BANS_MOST, &request->error);
    ban_set_release(manual);
    return list;
}

json_t *api_lift_bans(struct api_request *request)
{
    struct buf name = {0};
    size_t lifted = 0;
    const enum key_result result =
        bans_lift(request->host->store, &request->audit, percent_unescape(request->argument, false, &name),
                  &lifted, &request->error);
    buf_fini(&name);
    if (result != KEY_OK)
        return api_key_result(request, result, NULL);
    ban_follower_refresh(request->host->bans);
    return json_pack("{sI}", "lifted", (json_int_t)lifted);
}
