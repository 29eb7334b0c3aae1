weir_module(llm USES base config http)
