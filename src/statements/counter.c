#include "statements/counter.h"

#include "base/hash.h"

void statement_counter_fini(struct statement_counter *counter)
{
    sums_fini(&counter->sums);
    sums_fini(&counter->models);
    buf_fini(&counter->name);
}

/* Time zones put entries of up to three days side by side, and a clock may be set back by more. */
static void forget_old_models(struct statement_counter *counter, uint32_t day)
{
    if (day <= counter->models_day && day + 2 >= counter->models_day)
        return;
    counter->models_day = day;
    sums_clear(&counter->models);
    memset(counter->models_brought, 0, sizeof counter->models_brought);
}

/* A caller can send any name. A new one is kept only once the upstream has generated or read tokens under it,
 * and since some upstreams accept every name, each tenant may bring only a few. */
static bool keeps_model(struct statement_counter *counter, const struct statement_entry *entry)
{
    static const struct statement_counts NONE;
    forget_old_models(counter, entry->day);
    if (entry->model_is_priced || sums_add(&counter->models, entry->model, 0, &NONE, 0))
        return true;
    const uint64_t tenant = hash_span(entry->account.len ? entry->account : entry->caller, hash_seed);
    uint8_t *brought = &counter->models_brought[tenant % COUNT_OF(counter->models_brought)];
    const bool has_tokens = entry->counts.of[COUNT_INPUT_TOKENS] || entry->counts.of[COUNT_OUTPUT_TOKENS];
    if (!has_tokens || *brought == STATEMENT_TENANTS_MODELS_MOST ||
        !sums_add(&counter->models, entry->model, 0, &NONE, STATEMENT_MODELS_MOST))
        return false;
    ++*brought;
    return true;
}

bool statement_counter_add(struct statement_counter *counter, struct statement_entry *entry)
{
    if (entry->day != counter->day || !counter->date.day) {
        counter->day = entry->day;
        counter->date = day_split(entry->day);
    }
    if (entry->model.len && !keeps_model(counter, entry))
        entry->model = SPAN(OTHER_MODELS);
    struct buf *name = &counter->name;
    buf_clear(name);
    row_name_add_month(name, counter->date.month);
    row_name_add_text(name, entry->account);
    row_name_add_text(name, entry->caller);
    row_name_add_text(name, entry->model);
    return !name->failed &&
           sums_add(&counter->sums, buf_span(name), counter->date.day, &entry->counts, STATEMENT_ROWS_MOST);
}
