weir_module(policy USES bans base budgets client config http keys limiter replies routes)
