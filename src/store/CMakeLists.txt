weir_module(store USES config db keys budgets replies usage)
