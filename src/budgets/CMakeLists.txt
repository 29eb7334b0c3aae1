weir_module(budgets USES base limiter config db keys)
