#include "gateway/save.h"

#include "budgets/budgets.h"
#include "gateway/worker.h"
#include "statements/flusher.h"
#include "store/store.h"
#include "usage/usage.h"

bool services_save(struct services *services, struct error *error)
{
    struct budgets *budgets = services->store->budgets;
    if (budgets->ops->save)
        budgets->ops->save(budgets);
    if (budgets->ops->stats(budgets).is_behind)
        return error_set(error, "it cannot save its budgets, and its log says why");
    return usage_save(services->usage, error) && flusher_catch_up(services->flusher, error);
}
