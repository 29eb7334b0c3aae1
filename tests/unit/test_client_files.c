/* The table and the cache: the two things that the client keeps on disk. */
#include "folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cache.h"
#include "client/identity.h"
#include "client/pacer_file.h"
#include "client/pacer_file_v2.h"
#include "client/pacer_table.h"

static struct pacer_table *open_in(const char *folder)
{
    struct error error;
    setenv("WEIR_STATE_DIR", folder, 1);
    struct pacer_table *table = pacer_table_open(true, &error);
    assert_non_null(table);
    return table;
}

/* At one request an hour, only a pacer that remembers nothing lets one go. */
static bool may_go(struct pacer_table *table, unsigned caller)
{
    const struct digest identity = digest_of((struct span){(const char *)&caller, sizeof caller});
    struct ticket ticket = {.demand.route = route_key_of(SPAN("GET"), SPAN("/"), SPAN(""))};
    const struct terms terms = {.rate = {1, 3600 * NS_PER_S, 0}};
    return !pacer_table_acquire(table, &identity, SPAN("http://a:80"), &ticket,
                                &(struct ask){.terms = &terms})
                .ns;
}

TEST(a_full_table_forgets_the_longest_unused)
{
    struct pacer_table *one = open_in(*state), *other = open_in(*state);
    assert_true(may_go(one, 0));
    for (unsigned caller = 1; caller <= PACER_FILE_SLOTS; caller++) {
        assert_true(may_go(other, caller));
        assert_false(may_go(other, 0));
    }
    assert_false(may_go(one, 2));
    assert_true(may_go(one, 1));
    pacer_table_close(one);
    pacer_table_close(other);
}

TEST(a_damaged_table_starts_afresh)
{
    char path[256], junk[16 << 10];
    snprintf(path, sizeof path, "%s/" PACER_FILE_NAME, (char *)*state);
    memset(junk, 0xff, sizeof junk);
    const off_t starts[] = {0, 4096}; /* with its stamp, and after it */
    for (unsigned i = 0; i < COUNT_OF(starts); i++) {
        unlink(path);
        struct pacer_table *table = open_in(*state);
        assert_true(may_go(table, 0));
        pacer_table_close(table);
        const int fd = open(path, O_WRONLY);
        assert_int_equal(pwrite(fd, junk, sizeof junk, starts[i]), sizeof junk);
        close(fd);
        table = open_in(*state);
        assert_true(may_go(table, 0));
        assert_false(may_go(table, 0));
        pacer_table_close(table);
    }
}

static bool may_go_today(struct pacer_table *table, const char *limit)
{
    struct terms terms = {0};
    struct error error;
    assert_true(terms_add_limit(&terms, span_of(limit), &error));
    struct ticket ticket = {.demand.route = route_key_of(SPAN("GET"), SPAN("/"), SPAN(""))};
    const struct digest identity = digest_of(SPAN("key"));
    struct ask ask = {&terms, .declared = 1};
    const bool goes = !pacer_table_acquire(table, &identity, SPAN("http://a:80"), &ticket, &ask).ns;
    if (goes)
        pacer_table_observe(table, &identity, &ticket, &(struct route_label){""}, &no_response);
    return goes;
}

TEST(a_days_limit_outlasts_a_reboot_and_a_full_table)
{
    struct pacer_table *table = open_in(*state);
    assert_true(may_go_today(table, "2/day"));
    assert_true(may_go(table, 0));
    pacer_table_close(table);

    table = open_in(*state);
    pacer_table_set_boot(table, SPAN("another"));
    assert_true(may_go(table, 0));
    for (unsigned caller = 1; caller <= PACER_FILE_SLOTS; caller++)
        assert_true(may_go(table, caller));
    assert_false(may_go_today(table, "1/day"));
    assert_true(may_go_today(table, "2/day"));
    assert_false(may_go_today(table, "2/day"));
    pacer_table_close(table);
}

static struct digest identity(const char *lines, const char *target)
{
    struct header_block headers = {0};
    assert_true(header_block_assign(&headers, span_of(lines)));
    http_set_target(&headers.head, span_of(target));
    const struct digest digest = identity_of(SPAN("https://a:443"), &headers.head);
    header_block_fini(&headers);
    return digest;
}

TEST(only_credentials_tell_callers_apart)
{
    const struct digest plain = identity("Authorization: Bearer k\r\n", "/");
    const struct digest same[] = {identity("x-api-key: k\r\nIdempotency-Key: 1\r\nCookie: a=1\r\n", "/b"),
                                  identity("", "/?page_token=2&api_key=k")};
    const struct digest others[] = {identity("", "/"), identity("PRIVATE-TOKEN: j\r\n", "/?key=k")};
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        assert_true(digest_equal(&plain, &same[i]));
        assert_false(digest_equal(&plain, &others[i]));
    }
}

/* The start of a file that release 0.2.0 wrote, with "boot" for its boot id. */
static uint64_t held_in_version_2(const char boot[BOOT_ID_SIZE], const char *lines)
{
    struct header_block headers = {0};
    assert_true(header_block_assign(&headers, span_of(lines)));
    const struct digest caller = identity_of(SPAN("http://127.0.0.1:38417"), &headers.head);
    header_block_fini(&headers);
    const int fd = open("unit/data/" PACER_FILE_V2_NAME, O_RDONLY);
    assert_true(fd >= 0);
    const uint64_t until_ns = pacer_file_v2_held_until(fd, (struct span){boot, BOOT_ID_SIZE}, &caller);
    close(fd);
    return until_ns;
}

TEST(what_version_2_had_paused_or_spent_is_read)
{
    const char boot[BOOT_ID_SIZE] = "boot", later[BOOT_ID_SIZE] = "later";
    assert_int_equal(held_in_version_2(boot, "Authorization: Bearer paused\r\n"), 19980509736814);
    assert_int_equal(held_in_version_2(boot, "Authorization: Bearer spent\r\n"), 16980522541331);
    assert_int_equal(held_in_version_2(boot, "Authorization: Bearer free\r\n"), 0);
    assert_int_equal(held_in_version_2(later, "Authorization: Bearer paused\r\n"), 0);
}

static void store(struct cache *cache, const struct digest *key, uint64_t asked_ns)
{
    struct cache_writer draft;
    struct header_block headers = {0};
    assert_true(header_block_assign(&headers, SPAN("HTTP/2 200\r\netag: 1\r\n")));
    cache_writer_begin(cache, key, &headers, asked_ns, &draft);
    cache_writer_commit(cache, &draft);
    header_block_fini(&headers);
}

TEST(pruning_does_not_revive_a_read_that_a_write_overtook)
{
    struct cache cache;
    struct cache_entry entry;
    struct error error;
    const struct digest key = digest_of(SPAN("key"));
    assert_true(cache_init(&cache, &(struct weir_client_options){.cache_dir = *state}, &error));
    const uint64_t asked_ns = clock_wall_ns() - NS_PER_S;
    cache_outdate(&cache, SPAN("url"));
    usleep(20000);
    store(&cache, &key, asked_ns);
    cache_prune(&cache, 4096); /* room for one of the two files */
    assert_false(cache_find(&cache, &key, SPAN("url"), &entry));
    cache_fini(&cache);
}

TEST(pruning_spares_the_owners_other_files)
{
    struct cache cache;
    struct cache_entry entry;
    struct error error;
    char notes[256];
    const struct digest key = digest_of(SPAN("key"));
    snprintf(notes, sizeof notes, "%s/%064d", (char *)*state, 0);
    const int fd = open(notes, O_WRONLY | O_CREAT, 0600);
    assert_int_equal(write(fd, "mine", 4), 4);
    close(fd);
    assert_true(cache_init(&cache, &(struct weir_client_options){.cache_dir = *state}, &error));
    store(&cache, &key, 1);

    cache_prune(&cache, 1 << 20);
    assert_true(cache_find(&cache, &key, SPAN("url"), &entry));
    cache_entry_fini(&entry);
    cache_prune(&cache, 0);
    assert_false(cache_find(&cache, &key, SPAN("url"), &entry));
    assert_int_equal(access(notes, F_OK), 0);
    cache_fini(&cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_full_table_forgets_the_longest_unused),
        FOLDER_TEST(a_damaged_table_starts_afresh),
        FOLDER_TEST(a_days_limit_outlasts_a_reboot_and_a_full_table),
        cmocka_unit_test(what_version_2_had_paused_or_spent_is_read),
        cmocka_unit_test(only_credentials_tell_callers_apart),
        FOLDER_TEST(pruning_does_not_revive_a_read_that_a_write_overtook),
        FOLDER_TEST(pruning_spares_the_owners_other_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
