#include "unit.h"

#include "base/unicode.h"
#include "routes/field.h"

#define JSON "application/json"
#define FORM "application/x-www-form-urlencoded"
#define PART(name, value) "--b\r\nContent-Disposition: form-data; name=" name "\r\n\r\n" value "\r\n"

TEST(a_field_is_found_however_it_is_spelled)
{
    static const struct {
        const char *type, *body, *name;
        unsigned count;
        const char *value;
    } cases[] = {
        {JSON, "{\"a\":{\"email\":\"no\"},\"email\":\" Ann@X \"}", "email", 1, "ann@x"},
        {JSON, "{\"\\u0065mail\":\"\\u0041\\/\\ud83d\\ude00\\n\"}", "email", 1, "a/\xf0\x9f\x98\x80"},
        {JSON, "\xef\xbb\xbf{\"email\":-1.5e3} trailing", "email", 1, "-1.5e3"},
        {JSON, "{\"user\":{\"email\":\"a\"},\"email\":\"no\"}", "user.email", 1, "a"},
        {JSON, "{\"email\":[\"a\"]}", "email", 1, "a"},
        {JSON, "{\"email\":[\"a\",[\"b\"]]}", "email", 2, "b"},
        {JSON, "{\"email\":[]}", "email", 1, ""},
        {JSON, "{\"email\":{\"a\":\"b\"}}", "email", 1, ""},
        {FORM, "email%5B%5D=a", "email", 1, "a"},
        {FORM, "email=a&email[0]=b", "email", 2, "b"},
        {FORM, "email[x]=a&emails[]=b&[]=c&]=d", "email", 0, ""},
        {FORM, "user[Email]=a&user[emails]=b&user[]=c", "user.email", 1, "a"},
        {FORM, "user[email][]=a", "user.email", 1, "a"},
        {FORM, "user[email][]=a", "user[email]", 1, "a"},
        {"multipart/form-data; boundary=b", PART("\"user[email]\"", "a") "--b--", "user.email", 1, "a"},
        {JSON, "{\"email\":\"a\",\"next\":\"/?x&email=b\"}", "email", 1, "a"},
        {JSON, "[{\"email\":\"a\"}]", "email", 0, ""},
        {"text/plain", "{\"email\":\"a\"}", "email", 1, "a"},
        {FORM, "x=1&%65mail=+A%40x%2B&y", "email", 1, "a@x+"},
        {FORM, "emails=a&xemail=b", "email", 0, ""},
        {"multipart/form-data; boundary=\"b\"", PART("\"x\"", "1") PART("email", "A--b") "--b--", "email", 1,
         "a--b"},
        {JSON, "{\"email\":\"a\",\"EMAIL\":\"b\"}", "email", 2, "b"},
        {JSON, "{\"email\":\"a\",\"x\":NaN,\"email\":\"b\"}", "email", 3, "a"},
        {JSON, "{\"email\":\"a\",\"x\":NaN}", "email", 1, "a"},
        {"multipart/form-data; boundary=b", PART("x; filename=\";name=email;\"", "a") "--b--", "email", 0,
         ""},
        {FORM, "email=a&Email=b", "email", 2, "b"},
        {FORM, "{\"email\":\"a\",\"x\":\"&email=b&\"}", "email", 2, "a"},
        {"multipart/form-data; boundary=b", PART("email", "a") PART("email", "b") "--b--", "email", 2, "b"},
    };
    struct buf scratch = {0};
    for (size_t at = 0; at < COUNT_OF(cases); at++) {
        const struct field found = field_in_body(span_of(cases[at].type), span_of(cases[at].body),
                                                 span_of(cases[at].name), &scratch);
        assert_span_equal(unicode_fold_text(found.value, &scratch), cases[at].value);
        assert_int_equal(found.count, cases[at].count);
    }
    buf_fini(&scratch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_field_is_found_however_it_is_spelled)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
