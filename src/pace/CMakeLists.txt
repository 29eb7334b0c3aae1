weir_module(pace USES client proxy)
