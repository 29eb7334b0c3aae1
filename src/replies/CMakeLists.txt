weir_module(replies USES base config db limiter)
