-- Redis runs Lua 5.1. cmake/embed.cmake resolves each require().
std = 'lua51'
read_globals = {'redis', 'struct', 'KEYS', 'ARGV'}
max_line_length = 110
