weir_module(statements USES base config db keys)
