#include "admin/bans.h"

#include "admin/operations.h"
#include "base/clock.h"
#include "base/printable.h"
#include "routes/field.h"
#include "store/store.h"

enum { BANS_MOST = 1000 };

struct ban_list {
    json_t *bans;
    size_t most, total;
};

static void add_ban(void *context, const struct weir_ban *ban)
{
    struct ban_list *list = context;
    if (list->total++ < list->most)
        json_array_append_new(list->bans,
                              json_pack("{so ss% sI sI}", "subject", json_text(span_of(ban->label)), "limit",
                                        ban->limit, limit_name_in(ban->limit).len, "seconds_left",
                                        (json_int_t)divide_up(ban->left_ns, NS_PER_S), "strikes",
                                        (json_int_t)ban->strikes));
}

json_t *bans_list(struct budgets *budgets, size_t most, struct error *error)
{
    struct ban_list list = {json_array(), most, 0};
    json_t *json = NULL;
    if (budgets->ops->each_ban(budgets, add_ban, &list, error) &&
        !(json = json_pack("{sO sI}", "bans", list.bans, "total", (json_int_t)list.total)))
        error_format(error, "out of memory");
    json_decref(list.bans);
    return json;
}

/* A subject is listed in printable form, so the name that comes back may not be its own bytes. */
struct ban_search {
    struct span shown;
    struct buf printable, name;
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
        if (span_equal(buf_span(&search->printable), search->shown))
            buf_add(&search->name, names[i]);
    }
}

bool bans_lift(struct budgets *budgets, struct span shown, size_t *lifted, struct error *error)
{
    struct ban_search search = {.shown = shown};
    const bool done =
        budgets->ops->each_ban(budgets, match_shown, &search, error) &&
        budgets_lift_named(budgets, search.name.len ? buf_span(&search.name) : shown, lifted, error);
    buf_fini(&search.printable);
    buf_fini(&search.name);
    return done;
}

json_t *api_list_bans(struct api_request *request)
{
    return bans_list(request->host->store->budgets, BANS_MOST, &request->error);
}

json_t *api_lift_bans(struct api_request *request)
{
    struct buf name = {0};
    size_t lifted = 0;
    const bool done = bans_lift(request->host->store->budgets,
                                percent_unescape(request->argument, false, &name), &lifted, &request->error);
    buf_fini(&name);
    if (done && !lifted)
        return api_fail(request, 404, NOT_BANNED);
    return done ? json_pack("{sI}", "lifted", (json_int_t)lifted) : NULL;
}
