# Writes files into the C source OUTPUT, as string literals.
#
# cmake -DPATHS=... -DFILES=... -DTEMPLATE=... -DOUTPUT=... -P embed.cmake
#   Each of FILES goes into TEMPLATE as a `struct asset`, under its fellow in PATHS.
# cmake -DSCRIPTS=... -DROOT=... -DOUTPUT=... -P embed.cmake
#   Each Lua script, such as ROOT/keys/redis/add.lua, becomes an array, such as `keys_add_lua`.
cmake_minimum_required(VERSION 3.20)

function(escape hex result)
  string(REGEX REPLACE ".." "\\\\x\\0" escaped "${hex}")
  set(${result} "${escaped}" PARENT_SCOPE)
endfunction()

# Sets `text` to a Lua file without its comment lines. Redis has no require(), so each require('a.b') becomes
# the variable a_b. `prelude` gains its definition from ROOT/a/b.lua, once, after those that it needs itself.
function(read_lua file)
  file(READ ${file} own)
  string(REGEX REPLACE "\n *--[^\n]*" "" own "\n${own}")
  while(own MATCHES "require\\('([a-z_.]+)'\\)")
    string(REPLACE . / path ${CMAKE_MATCH_1})
    string(REPLACE . _ variable ${CMAKE_MATCH_1})
    string(REPLACE "${CMAKE_MATCH_0}" ${variable} own "${own}")
    if(NOT prelude MATCHES "local ${variable} =")
      read_lua(${ROOT}/${path}.lua)
      string(APPEND prelude "local ${variable} = (function()${text}end)()\n")
    endif()
  endwhile()
  set(text "${own}" PARENT_SCOPE)
  set(prelude "${prelude}" PARENT_SCOPE)
endfunction()

if(SCRIPTS)
  foreach(script ${SCRIPTS})
    set(prelude "")
    read_lua(${script})
    string(HEX "${prelude}${text}" bytes)
    escape(${bytes} bytes)
    string(REGEX REPLACE ".*/([a-z]+)/redis/([a-z_]+)\\.lua$" "\\1_\\2_lua" name ${script})
    string(APPEND source "const char ${name}[] = \"${bytes}\";\n")
  endforeach()
  file(WRITE ${OUTPUT} "${source}")
  return()
endif()

set(type.css "text/css; charset=utf-8")
set(type.html "text/html; charset=utf-8")
set(type.js "text/javascript; charset=utf-8")
set(type.json "application/json")
set(type.svg "image/svg+xml")

foreach(path file IN ZIP_LISTS PATHS FILES)
  get_filename_component(extension ${path} LAST_EXT)
  if(NOT DEFINED type${extension})
    message(FATAL_ERROR "${file} has no known media type; add one to ${CMAKE_CURRENT_LIST_FILE}")
  endif()
  file(SHA256 ${file} digest)
  string(SUBSTRING ${digest} 0 16 digest)
  file(READ ${file} bytes HEX)
  escape("${bytes}" bytes)
  string(APPEND rows "    {SPAN_INIT(\"${path}\"), SPAN_INIT(\"${type${extension}}\"), "
                     "SPAN_INIT(\"\\\"${digest}\\\"\"),\n     SPAN_INIT(\"${bytes}\")},\n")
endforeach()

file(READ ${TEMPLATE} template)
string(REPLACE "@rows@" "${rows}" source "${template}")
file(WRITE ${OUTPUT} "${source}")
