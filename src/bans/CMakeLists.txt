weir_module(bans USES base config db keys)
