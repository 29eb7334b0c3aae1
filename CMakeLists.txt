cmake_minimum_required(VERSION 3.20)
project(weir VERSION 0.3.0 DESCRIPTION "API rate limiting for both ends of the wire" LANGUAGES C)

include(cmake/options.cmake)
include(cmake/modules.cmake)

# A folder may use only the folders before it.
foreach(module base limiter capacity http config llm routes net proxy client jwt db keys audit bans budgets replies policy statements usage webhooks store
               backup admin gateway pace simulate cli)
  add_subdirectory(src/${module})
endforeach()

if(WEIR_TESTS OR WEIR_FUZZ)
  enable_testing()
  add_subdirectory(tests)
endif()

add_subdirectory(bench EXCLUDE_FROM_ALL)
if(NOT WEIR_SANITIZE)
  add_subdirectory(packaging)
endif()
