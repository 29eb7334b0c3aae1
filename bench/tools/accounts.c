/* Gives a data folder COUNT accounts' records, org-0 and so on, each with the tier TIER. */
#include <stdio.h>
#include <stdlib.h>

#include "keys/account.h"
#include "keys/sqlite/key_store.h"

static void fetch(void *tier, size_t position, struct key *record)
{
    static char name[sizeof "org-" + U64_DIGITS];
    snprintf(name, sizeof name, "org-%zu", position);
    *record = account_blank_record(span_of(name));
    record->tier = span_of(tier);
}

int main(int argc, char **argv)
{
    uint64_t count;
    if (argc != 4 || !span_to_u64(span_of(argv[2]), &count)) {
        fputs("usage: bench_accounts DATA_DIR COUNT TIER\n", stderr);
        return 2;
    }
    struct error error;
    struct key_store *store = sqlite_keys_new(argv[1], false, &error);
    const struct key_batch batch = {count, fetch, .context = argv[3]};
    const bool added = store && store->add(store, &batch, &(size_t){0}, &error) == KEY_OK;
    if (!added)
        fprintf(stderr, "%s\n", error.text);
    sqlite_keys_free(store);
    return added ? EXIT_SUCCESS : EXIT_FAILURE;
}
