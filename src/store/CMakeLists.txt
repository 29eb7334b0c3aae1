weir_module(store USES config db keys audit bans budgets replies statements usage webhooks)
