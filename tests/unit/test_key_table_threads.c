#include <pthread.h>
#include <unistd.h>

#include "keys/table.h"
#include "unit.h"

enum { KEYS = 30000, READERS = 3 };

static struct digest secret(uint64_t number)
{
    struct digest digest = {0};
    const uint64_t words[] = {test_random(&number), test_random(&number)};
    memcpy(digest.bytes, words, sizeof words);
    return digest;
}

static struct key key_number(uint64_t number)
{
    return (struct key){.id = number + 1, .digest = secret(number), .tier = SPAN("starter")};
}

static bool put(struct key_table *table, const struct key *key)
{
    const bool ok = key_table_put(table, key);
    key_table_flush(table);
    return ok;
}

static uint64_t until_s(const struct key_table *table, uint64_t secret_number)
{
    struct issued_key found;
    const struct digest digest = secret(secret_number);
    assert_true(key_table_find(table, &digest, &found));
    return found.attrs->until_s;
}

TEST(an_empty_table_has_no_keys)
{
    const struct key_table table = {0};
    struct issued_key found;
    assert_false(key_table_find(&table, &(struct digest){0}, &found));
    assert_false(key_table_find_id(&table, 1, &found));
}

TEST(a_change_leaves_old_attrs_readable)
{
    struct key_table table = {0};
    struct key key = key_number(0), other = key_number(1);
    struct issued_key before, after, neighbour;
    assert_true(put(&table, &key) && put(&table, &other));
    assert_true(key_table_find(&table, &key.digest, &before));
    assert_true(key_table_find(&table, &other.digest, &neighbour));
    assert_ptr_equal(before.attrs, neighbour.attrs);

    key.tier = SPAN("production");
    key.overrides = SPAN("hour=5/h;streams=3");
    assert_true(put(&table, &key));
    assert_true(key_table_find(&table, &key.digest, &after));
    assert_int_equal(table.count, 2);
    assert_span_equal(before.attrs->tier, "starter");
    assert_span_equal(after.attrs->tier, "production");
    assert_int_equal(after.attrs->override_count, 2);
    assert_span_equal(after.attrs->overrides[1].name, "streams");
    key_table_fini(&table);
}

TEST(a_former_secret_ends_with_its_grace_or_with_the_key)
{
    struct key_table table = {0};
    struct key key = key_number(0);
    key.former[key.former_count++] = (struct former_secret){secret(50), 1000};
    assert_true(put(&table, &key));
    assert_int_equal(until_s(&table, 0), UINT64_MAX);
    assert_int_equal(until_s(&table, 50), 1000);
    key.expires_s = 900;
    assert_true(put(&table, &key));
    assert_int_equal(until_s(&table, 50), 900);
    key.revoked_s = 1;
    assert_true(put(&table, &key));
    assert_int_equal(until_s(&table, 0) | until_s(&table, 50), 0);
    key_table_fini(&table);
}

TEST(a_secret_forgotten_between_two_looks_stops_working)
{
    struct key_table table = {0};
    struct key key = key_number(0);
    assert_true(put(&table, &key));
    key.digest = secret(99);
    for (; key.former_count < KEY_FORMER_MOST; key.former_count++)
        key.former[key.former_count] = (struct former_secret){secret(50 + key.former_count), 1000};
    assert_true(put(&table, &key));
    assert_int_equal(until_s(&table, 0), 0);
    assert_int_equal(until_s(&table, 50), 1000);
    assert_int_equal(until_s(&table, 99), UINT64_MAX);
    key_table_fini(&table);
}

TEST(a_rotated_key_is_found_by_id_with_its_current_attrs_after_the_table_grows)
{
    struct key_table table = {0};
    struct key key = key_number(0);
    assert_true(key_table_put(&table, &key));
    key.former[key.former_count++] = (struct former_secret){key.digest, 1000};
    key.digest = secret(KEYS);
    assert_true(key_table_put(&table, &key));
    for (uint64_t number = 1; number < 1000; number++) {
        key = key_number(number);
        assert_true(key_table_put(&table, &key));
    }
    key_table_flush(&table);

    struct issued_key found;
    assert_int_equal(table.count, 1000);
    assert_true(key_table_find_id(&table, 1, &found));
    assert_int_equal(found.attrs->until_s, UINT64_MAX);
    assert_int_equal(until_s(&table, 0), 1000);
    assert_int_equal(until_s(&table, 999), UINT64_MAX);
    key_table_fini(&table);
}

TEST(keys_with_the_same_attrs_share_them_however_many_lie_between)
{
    struct key_table table = {0};
    for (uint64_t number = 0; number < KEYS + 1; number++) {
        struct key key = key_number(number);
        key.expires_s = 1 + number % KEYS;
        assert_true(put(&table, &key));
    }
    struct issued_key first, last;
    assert_true(key_table_find_id(&table, 1, &first) && key_table_find_id(&table, KEYS + 1, &last));
    assert_ptr_equal(first.attrs, last.attrs);
    assert_int_equal(table.attrs.count, KEYS);
    key_table_fini(&table);
}

TEST(secrets_may_pass_to_new_keys_any_number_of_times)
{
    struct key_table table = {0};
    struct issued_key found;
    alarm(60); /* a search of a full table never ends */
    for (uint64_t id = 1; id <= 2000; id++) {
        struct key key = key_number(id % 100);
        key.id = id;
        assert_true(put(&table, &key));
        assert_true(key_table_find_id(&table, id, &found));
        assert_false(key_table_find_id(&table, id + 1, &found));
    }
    alarm(0);
    key_table_fini(&table);
}

struct race {
    struct key_table table;
    atomic_uint written, mistakes;
};

static void *read_while_written(void *context)
{
    struct race *race = context;
    uint64_t seed = 1;
    for (unsigned written; (written = race->written) < KEYS;) {
        const uint64_t number = test_random(&seed) % written;
        const struct digest known = secret(number), unknown = secret(KEYS + number);
        struct issued_key found, by_id;
        const bool right = key_table_find(&race->table, &known, &found) && found.id == number + 1 &&
                           found.attrs->tier.len > 0 && key_table_find_id(&race->table, number + 1, &by_id) &&
                           by_id.id == number + 1 && by_id.attrs &&
                           !key_table_find(&race->table, &unknown, &found);
        race->mistakes += !right;
    }
    return NULL;
}

TEST(readers_never_miss_a_key_while_the_table_grows_and_changes)
{
    struct race race = {.written = 1};
    pthread_t readers[READERS];
    const struct key first = key_number(0);
    assert_true(put(&race.table, &first));
    for (int i = 0; i < READERS; i++)
        assert_int_equal(pthread_create(&readers[i], NULL, read_while_written, &race), 0);
    for (unsigned number = 1; number < KEYS; race.written = ++number) {
        struct key fresh = key_number(number), changed = key_number(number / 2);
        changed.expires_s = number;
        race.mistakes += !put(&race.table, &fresh) || !put(&race.table, &changed);
    }
    for (int i = 0; i < READERS; i++)
        pthread_join(readers[i], NULL);
    assert_int_equal(race.mistakes, 0);
    key_table_fini(&race.table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_table_has_no_keys),
        cmocka_unit_test(a_change_leaves_old_attrs_readable),
        cmocka_unit_test(a_former_secret_ends_with_its_grace_or_with_the_key),
        cmocka_unit_test(a_secret_forgotten_between_two_looks_stops_working),
        cmocka_unit_test(a_rotated_key_is_found_by_id_with_its_current_attrs_after_the_table_grows),
        cmocka_unit_test(keys_with_the_same_attrs_share_them_however_many_lie_between),
        cmocka_unit_test(secrets_may_pass_to_new_keys_any_number_of_times),
        cmocka_unit_test(readers_never_miss_a_key_while_the_table_grows_and_changes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
