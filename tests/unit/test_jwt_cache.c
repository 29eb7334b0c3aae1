#include "unit.h"

#include "jwt/cache.h"

static struct digest digest_number(uint64_t number)
{
    return digest_of((struct span){(const char *)&number, sizeof number});
}

static void add(struct jwt_cache *cache, uint64_t number, uint64_t refused_from_s, uint64_t wall_s)
{
    const struct digest digest = digest_number(number);
    struct jwt *jwt = jwt_new(NULL, SPAN("claims"), &digest);
    jwt->state = JWT_GOOD;
    jwt->refused_from_s = refused_from_s;
    jwt_cache_add(cache, jwt, wall_s);
    jwt_release(jwt);
}

static size_t count_found(struct jwt_cache *cache, uint64_t from, uint64_t to)
{
    size_t count = 0;
    for (uint64_t number = from; number < to; number++) {
        const struct digest digest = digest_number(number);
        struct jwt *jwt = jwt_cache_find(cache, &digest);
        count += jwt != NULL;
        jwt_release(jwt);
    }
    return count;
}

static void a_full_cache_drops_the_oldest_but_not_from_under_a_request(void **state)
{
    (void)state;
    enum { BYTES = 1 << 20, ADDED = 50000 };
    struct jwt_cache *cache = jwt_cache_new(BYTES);
    add(cache, 0, 100, 0);
    const struct digest first = digest_number(0);
    struct jwt *held = jwt_cache_find(cache, &first);
    for (uint64_t number = 1; number < ADDED; number++)
        add(cache, number, 100, 0);
    assert_int_equal(count_found(cache, 0, 1000), 0);
    assert_int_equal(count_found(cache, ADDED - 1000, ADDED), 1000);
    assert_in_range(count_found(cache, 0, ADDED) * held->size, BYTES / 2, BYTES);
    assert_memory_equal(held->bytes, "claims", 6);
    jwt_release(held);
    jwt_cache_free(cache);
}

static void expired_tokens_go_as_others_come(void **state)
{
    (void)state;
    struct jwt_cache *cache = jwt_cache_new(JWT_CACHE_BYTES);
    for (uint64_t number = 0; number < 1000; number++)
        add(cache, number, 100, 0);
    for (uint64_t number = 900; number < 3000; number++)
        add(cache, number, 200, 100);
    assert_int_equal(count_found(cache, 0, 900), 0);
    assert_int_equal(count_found(cache, 900, 3000), 2100);
    jwt_cache_free(cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_cache_drops_the_oldest_but_not_from_under_a_request),
        cmocka_unit_test(expired_tokens_go_as_others_come),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
