#include "unit.h"

#include "net/allot.h"

enum { MOST = 1700, NOW_MS = 100000, MB = 1000000 };

struct census {
    struct allotment allotments[RESOURCE_COUNT];
    struct census_entry entries[MOST];
    size_t count;
};

static struct census census_with_cap(enum resource resource, uint64_t cap)
{
    struct census census = {.allotments = {{.cap = UINT32_MAX}, {.cap = UINT32_MAX}, {.cap = UINT32_MAX}}};
    census.allotments[resource].cap = cap;
    return census;
}

/* Tenants from 1000 up are unverified. Each entry is a little younger than the one before. */
static struct census_entry *add(struct census *census, uint64_t tenant, enum holding_state state,
                                size_t count)
{
    struct census_entry *first = &census->entries[census->count];
    for (; count > 0; count--, census->count++)
        census->entries[census->count] = (struct census_entry){.tenant = tenant,
                                                               .verified = tenant < 1000,
                                                               .state = (uint8_t)state,
                                                               .since_ms = NOW_MS - MOST + census->count,
                                                               .held = {[RESOURCE_SOCKETS] = 1}};
    return first;
}

static struct census_entry *add_body(struct census *census, uint64_t tenant, uint64_t held, uint64_t wanted)
{
    struct census_entry *entry = add(census, tenant, HOLDING_UNSENT, 1);
    entry->held[RESOURCE_BUFFERS] = held;
    entry->wanted_bytes = wanted;
    return entry;
}

static size_t judge(struct census *census, uint64_t now_ms, enum census_verdict counted)
{
    size_t count = 0;
    for (size_t i = 0; i < census->count; i++)
        census->entries[i].verdict = CENSUS_STAYS;
    assert_true(allot(census->allotments, census->entries, census->count, now_ms));
    for (size_t i = 0; i < census->count; i++)
        count += census->entries[i].verdict == counted;
    return count;
}

TEST(spare_then_idle_then_the_youngest_busy_give_way)
{
    struct census census = census_with_cap(RESOURCE_SOCKETS, 10);
    const struct census_entry *small = add(&census, 2, HOLDING_IDLE, 1);
    const struct census_entry *order[] = {add(&census, 3, HOLDING_SPARE, 1), add(&census, 1, HOLDING_IDLE, 1),
                                          add(&census, 1, HOLDING_BUSY, 7) + 6};
    assert_int_equal(judge(&census, NOW_MS, CENSUS_GIVES_WAY), 0);
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        const struct census_entry *waiter = add(&census, 4, HOLDING_WAITING, 1);
        assert_int_equal(judge(&census, NOW_MS, CENSUS_GIVES_WAY), i + 1);
        assert_int_equal(order[i]->verdict, CENSUS_GIVES_WAY);
        assert_int_equal(waiter->verdict, CENSUS_GOES_ON);
        assert_int_equal(small->verdict, CENSUS_STAYS);
    }
}

TEST(many_small_strangers_give_way_to_one_large_key_down_to_half)
{
    struct census census = census_with_cap(RESOURCE_SOCKETS, 100);
    for (uint64_t address = 1000; address < 1100; address++)
        add(&census, address, HOLDING_BUSY, 1);
    assert_int_equal(judge(&census, NOW_MS, CENSUS_GIVES_WAY), 0);
    add(&census, 1, HOLDING_WAITING, 80);
    assert_int_equal(judge(&census, NOW_MS, CENSUS_GOES_ON), 50);
    assert_int_equal(census.allotments[RESOURCE_SOCKETS].held_unverified, 50);
}

TEST(a_body_waits_before_it_pushes_out_a_much_bigger_holder)
{
    struct census census = census_with_cap(RESOURCE_BUFFERS, 128 * MB);
    for (int i = 0; i < 9; i++)
        add_body(&census, 1, 10 * MB, 0);
    const struct census_entry *own = add_body(&census, 1, 0, 10 * MB),
                              *other = add_body(&census, 2, 0, 10 * MB);
    const struct census_entry *small = add_body(&census, 3, 0, MB);
    assert_int_equal(judge(&census, NOW_MS, CENSUS_GIVES_WAY), 0);
    assert_int_equal(small->verdict, CENSUS_GOES_ON);
    assert_int_equal(other->verdict, CENSUS_STAYS);
    assert_int_equal(judge(&census, NOW_MS + 2000, CENSUS_GIVES_WAY), 1);
    assert_int_equal(other->verdict, CENSUS_GOES_ON);
    assert_int_equal(own->verdict, CENSUS_STAYS);
}

TEST(equal_bodies_of_many_tenants_only_take_turns)
{
    struct census census = census_with_cap(RESOURCE_BUFFERS, 128 * MB);
    for (uint64_t tenant = 1; tenant <= 100; tenant++)
        add_body(&census, tenant, tenant <= 8 ? 10 * MB + tenant : 150000, tenant <= 8 ? 0 : 9 * MB);
    assert_int_equal(judge(&census, NOW_MS + 50000, CENSUS_STAYS), 100);
}

TEST(bodies_that_all_wait_are_no_deadlock)
{
    struct census census = census_with_cap(RESOURCE_BUFFERS, 128 * MB);
    for (int i = 0; i < 500; i++)
        add_body(&census, 1, 200000, 20 * MB);
    assert_int_equal(judge(&census, NOW_MS, CENSUS_GOES_ON), 1);
}

TEST(the_cap_holds_and_nobody_within_an_equal_share_gives_way)
{
    enum { TENANTS = 8 };
    for (uint64_t round = 0, seed = 1; round < 2000; round++) {
        const uint64_t cap = TENANTS + test_random(&seed) % 200;
        struct census census = census_with_cap(RESOURCE_SOCKETS, cap);
        size_t demand[TENANTS] = {0}, kept = 0;
        for (uint64_t left = test_random(&seed) % MOST; left > 0; left--) {
            static const enum holding_state states[] = {HOLDING_BUSY, HOLDING_WAITING, HOLDING_IDLE};
            const uint64_t tenant = test_random(&seed) % (1 + test_random(&seed) % TENANTS);
            add(&census, tenant, states[test_random(&seed) % COUNT_OF(states)], 1);
            demand[tenant]++;
        }
        judge(&census, NOW_MS, CENSUS_STAYS);
        for (const struct census_entry *entry = census.entries; entry < census.entries + census.count;
             entry++) {
            kept += entry->verdict != CENSUS_GIVES_WAY;
            assert_true(entry->verdict != CENSUS_GIVES_WAY || demand[entry->tenant] > cap / TENANTS);
            assert_true(entry->verdict != CENSUS_STAYS || entry->state != HOLDING_WAITING);
        }
        assert_int_equal(kept, MIN(cap, census.count));
    }
}

TEST(a_large_cap_gets_headroom_from_the_biggest_holders_idle_connections_alone)
{
    enum { HEADROOM = 10, CAP = 1024 + 64 * HEADROOM };
    for (size_t idle = 4; idle <= 40; idle += 36) {
        struct census census = census_with_cap(RESOURCE_SOCKETS, CAP);
        const struct census_entry *small = add(&census, 2, HOLDING_IDLE, 100);
        add(&census, 1, HOLDING_IDLE, idle);
        add(&census, 1, HOLDING_BUSY, CAP - census.count);
        assert_int_equal(judge(&census, NOW_MS, CENSUS_GIVES_WAY), 0);
        add(&census, 3, HOLDING_WAITING, 1);
        assert_int_equal(judge(&census, NOW_MS, CENSUS_GIVES_WAY), MIN(idle, 1 + HEADROOM));
        for (const struct census_entry *entry = small; entry < census.entries + census.count; entry++)
            assert_true(entry->verdict != CENSUS_GIVES_WAY ||
                        (entry->tenant == 1 && entry->state == HOLDING_IDLE));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spare_then_idle_then_the_youngest_busy_give_way),
        cmocka_unit_test(many_small_strangers_give_way_to_one_large_key_down_to_half),
        cmocka_unit_test(a_body_waits_before_it_pushes_out_a_much_bigger_holder),
        cmocka_unit_test(equal_bodies_of_many_tenants_only_take_turns),
        cmocka_unit_test(bodies_that_all_wait_are_no_deadlock),
        cmocka_unit_test(the_cap_holds_and_nobody_within_an_equal_share_gives_way),
        cmocka_unit_test(a_large_cap_gets_headroom_from_the_biggest_holders_idle_connections_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
