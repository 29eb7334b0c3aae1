weir_module(store USES config db keys bans budgets replies statements usage webhooks)
