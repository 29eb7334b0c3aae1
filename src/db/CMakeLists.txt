weir_module(db USES base config net PACKAGES sqlite3 libuv hiredis)
