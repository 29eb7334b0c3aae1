weir_module(policy USES base budgets client config http keys limiter replies routes)
