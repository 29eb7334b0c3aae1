/* Any body of /v1/decide is either refused with a reason, or yields questions within their bounds. */
#include "../unit/policy_fixture.h"
#include "fuzz.h"

#include <assert.h>

#include "base/json_reader.h"
#include "policy/question.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct policy *policy = fixture_lasting_policy("");
    struct buf parsed = {0};
    struct buf scratch = {0};
    struct error error = {""};
    bool is_batch;
    if (questions_parse(&parsed, &is_batch, (struct span){(const char *)data, size}, policy->config, &scratch,
                        &error)) {
        const struct question *questions = (const void *)parsed.ptr;
        const size_t count = parsed.len / sizeof *questions;
        assert(is_batch ? count <= QUESTIONS_MAX : count == 1);
        for (size_t at = 0; at < count; at++) {
            const size_t len = json_unescape(questions[at].subject, &scratch).len;
            assert(len > 0 && len <= QUESTION_NAME_MAX && questions[at].tier &&
                   questions[at].cost <= WEIR_MAX_COUNT);
        }
    } else {
        assert(error.text[0]);
    }
    buf_fini(&parsed);
    buf_fini(&scratch);
    return 0;
}
