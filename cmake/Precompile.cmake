# Most of the time that a small file takes goes on the same few headers. Precompiling them is only tried with Clang.
function(milrun_precompile target)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    target_precompile_headers(${target} PRIVATE <algorithm> <filesystem> <functional> <map> <memory> <optional> <span>
                              <string> <unordered_map> <variant> <vector> <fmt/format.h> ${ARGN})
  endif()
endfunction()
