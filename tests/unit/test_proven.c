/* The table of credentials that the upstream has accepted. */
#include "policy/proven.h"
#include "unit.h"

static const struct credentials *numbered(uint32_t number)
{
    static struct credentials credentials = {.count = 1};
    memcpy(credentials.digests[0].bytes, &number, sizeof number);
    return &credentials;
}

TEST(one_address_cannot_crowd_out_the_customers_of_others)
{
    enum { CUSTOMERS = 10000, INVENTED = 1000000, FLOOD = 1 << 20 };
    for (uint32_t number = 0; number < CUSTOMERS; number++)
        proven_add(numbered(number), number + 1);
    for (uint32_t number = CUSTOMERS; number < INVENTED; number++)
        proven_add(numbered(number), FLOOD);
    proven_add(numbered(INVENTED), 1);

    size_t kept = 0;
    for (uint32_t number = 0; number < CUSTOMERS; number++)
        kept += proven_has(numbered(number));
    assert_in_range(kept, CUSTOMERS - 5, CUSTOMERS); /* a few addresses may hash as the flood's does */
    assert_true(proven_has(numbered(INVENTED)));
    assert_true(proven_remove(numbered(INVENTED)));
    assert_false(proven_has(numbered(INVENTED)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_address_cannot_crowd_out_the_customers_of_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
