weir_module(backup USES store)
