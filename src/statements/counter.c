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
static __attribute__((noinline)) bool keeps_model(struct statement_counter *counter,
                                                  const struct statement_entry *entry)
{
    static const struct statement_counts NONE;
    forget_old_models(counter, entry->day);
    if (entry->model_is_priced || sums_add(&counter->models, entry->model, 0, &NONE, 0))
        return true;
    const uint64_t tenant = hash_span(entry->account.len ? entry->account : entry->caller, hash_seed);
    uint8_t *brought = &counter->models_brought[tenant % COUNT_OF(counter->models_brought)];
    if (!entry->has_tokens || *brought == STATEMENT_TENANTS_MODELS_MOST ||
        !sums_add(&counter->models, entry->model, 0, &NONE, STATEMENT_MODELS_MOST))
        return false;
    ++*brought;
    return true;
}

static __attribute__((noinline)) uint64_t hash_texts(const struct statement_entry *entry)
{
    return hash_span(entry->model, hash_span(entry->account, hash_span(entry->caller, hash_seed)));
}

/* Whether the row's name is these very texts. It is not if one had to be made printable. */
static bool is_named_by(const struct sum *sum, unsigned month, const struct statement_entry *entry)
{
    const struct span account = {sum->name + ROW_MONTH_BYTES, entry->account.len};
    if (sum->name_len != ROW_MONTH_BYTES + account.len + entry->caller.len + entry->model.len + 3)
        return false;
    const struct span caller = {account.ptr + account.len + 1, entry->caller.len};
    const struct span model = {caller.ptr + caller.len + 1, entry->model.len};
    return row_name_month(sum->name) == month && !caller.ptr[-1] && !model.ptr[-1] &&
           span_equal(caller, entry->caller) && span_equal(account, entry->account) &&
           span_equal(model, entry->model);
}

static __attribute__((noinline)) struct sum *open_by_name(struct statement_counter *counter, uint32_t tag,
                                                          const struct statement_entry *entry)
{
    struct buf *name = &counter->name;
    buf_clear(name);
    row_name_add_month(name, counter->date.month);
    row_name_add_text(name, entry->account);
    row_name_add_text(name, entry->caller);
    row_name_add_text(name, entry->model);
    if (name->failed)
        return NULL;
    return sums_open(&counter->sums, tag, buf_span(name), counter->date.day, STATEMENT_ROWS_MOST);
}

struct statement_counts *statement_counter_open(struct statement_counter *counter,
                                                struct statement_entry *entry)
{
    if (UNLIKELY(entry->day != counter->day || !counter->date.day)) {
        counter->day = entry->day;
        counter->date = day_split(entry->day);
    }
    if (entry->model.len && !keeps_model(counter, entry))
        entry->model = SPAN(OTHER_MODELS);
    const uint64_t hash = entry->caller_hash && !entry->model.len ? entry->caller_hash : hash_texts(entry);
    const uint32_t tag = (uint32_t)((hash + entry->day) * 0x9e3779b97f4a7c15U >> 32);
    struct sum *sum = sums_guess(&counter->sums, tag);
    if (!sum || sum->day != counter->date.day || !is_named_by(sum, counter->date.month, entry))
        sum = open_by_name(counter, tag, entry);
    return sum ? &sum->counts : NULL;
}
