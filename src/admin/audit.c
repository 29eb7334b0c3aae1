#include "admin/operations.h"
#include "audit/query.h"

json_t *api_list_audit(struct api_request *request)
{
    uint64_t limit = 100;
    if (!api_number(request, "limit", 1, AUDIT_PAGE_MOST, &limit))
        return NULL;
    const struct audit_query query = {.actor = api_parameter(request, "actor"),
                                      .target = api_parameter(request, "target"),
                                      .action = api_parameter(request, "action"),
                                      .search = api_parameter(request, "search"),
                                      .from = api_parameter(request, "from"),
                                      .to = api_parameter(request, "to"),
                                      .cursor = api_parameter(request, "cursor"),
                                      .limit = limit};
    json_t *page;
    const enum key_result result = audit_list(request->audit.trail, &query, &page, &request->error);
    return api_key_result(request, result, page);
}
