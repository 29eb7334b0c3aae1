#include "statements/tally.h"

#include "base/hash.h"

void tally_fini(struct tally *tally)
{
    sums_fini(&tally->sums);
    sums_fini(&tally->models);
    buf_fini(&tally->name);
}

/* Time zones put entries of up to three days side by side, and a clock may be set back by more. */
static void forget_old_models(struct tally *tally, uint32_t day)
{
    if (day <= tally->models_day && day + 2 >= tally->models_day)
        return;
    tally->models_day = day;
    sums_clear(&tally->models);
    memset(tally->models_brought, 0, sizeof tally->models_brought);
}

/* A caller can send any name. A new one is kept only once the upstream has generated or read tokens under it,
 * and since some upstreams accept every name, each tenant may bring only a few. */
static bool keeps_model(struct tally *tally, const struct statement_entry *entry)
{
    static const struct statement_counts NONE;
    forget_old_models(tally, entry->day);
    if (entry->model_is_priced || sums_add(&tally->models, entry->model, 0, &NONE, 0))
        return true;
    const uint64_t tenant = hash_span(entry->account.len ? entry->account : entry->caller, hash_seed);
    uint8_t *brought = &tally->models_brought[tenant % COUNT_OF(tally->models_brought)];
    const bool has_tokens = entry->counts.of[COUNT_INPUT_TOKENS] || entry->counts.of[COUNT_OUTPUT_TOKENS];
    if (!has_tokens || *brought == TALLY_TENANTS_MODELS_MOST ||
        !sums_add(&tally->models, entry->model, 0, &NONE, TALLY_MODELS_MOST))
        return false;
    ++*brought;
    return true;
}

bool tally_add(struct tally *tally, struct statement_entry *entry)
{
    if (entry->day != tally->day || !tally->date.day) {
        tally->day = entry->day;
        tally->date = day_split(entry->day);
    }
    if (entry->model.len && !keeps_model(tally, entry))
        entry->model = SPAN(OTHER_MODELS);
    struct buf *name = &tally->name;
    buf_clear(name);
    row_name_add_month(name, tally->date.month);
    row_name_add_text(name, entry->account);
    row_name_add_text(name, entry->caller);
    row_name_add_text(name, entry->model);
    return !name->failed &&
           sums_add(&tally->sums, buf_span(name), tally->date.day, &entry->counts, TALLY_ROWS_MOST);
}
