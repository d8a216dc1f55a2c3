# Most of the time that a small file takes goes on the same few headers. Precompiling them suits a build that is made once:
# Clang refuses such a header after an upgrade of the system's, which the build does not notice.
option(MILRUN_PRECOMPILE "Precompile common headers, with Clang" OFF)

function(milrun_precompile target)
  if(MILRUN_PRECOMPILE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    target_precompile_headers(${target} PRIVATE <algorithm> <filesystem> <functional> <map> <memory> <optional> <span>
                              <string> <unordered_map> <variant> <vector> <fmt/format.h> ${ARGN})
  endif()
endfunction()
