#include "db/redis/async.h"
#include "unit.h"

TEST(slots_are_those_of_the_cluster_specification)
{
    assert_int_equal(redis_slot(SPAN("123456789")), 0x31c3);
    assert_int_equal(redis_slot(SPAN("")), 0);
    assert_int_equal(redis_slot(SPAN("foo")), 12182);
}

TEST(only_the_first_hash_tag_counts_and_only_if_it_is_not_empty)
{
    assert_int_equal(redis_slot(SPAN("foo{bar}{zap}")), redis_slot(SPAN("bar")));
    assert_int_equal(redis_slot(SPAN("foo{{bar}}zap")), redis_slot(SPAN("{bar")));
    assert_int_equal(redis_slot(SPAN("foo{}{bar}")), 8363);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slots_are_those_of_the_cluster_specification),
        cmocka_unit_test(only_the_first_hash_tag_counts_and_only_if_it_is_not_empty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
