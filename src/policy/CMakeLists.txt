weir_module(policy USES bans base budgets client config http jwt keys limiter llm replies routes)
