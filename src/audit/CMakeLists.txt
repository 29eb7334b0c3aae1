weir_module(audit USES base config db keys)
