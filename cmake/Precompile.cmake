# Most of the time that a small file takes goes on the same few headers. Precompiling them suits a build that is made once:
# Clang refuses such a header after an upgrade of the system's, which the build does not notice.
option(MILRUN_PRECOMPILE "Precompile common headers with Clang, and compile the files that use CLI11 as one" OFF)

function(milrun_precompile target)
  if(MILRUN_PRECOMPILE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    target_precompile_headers(${target} PRIVATE <algorithm> <filesystem> <functional> <map> <memory> <optional> <span>
                              <string> <unordered_map> <variant> <vector> <fmt/format.h> ${ARGN})
  endif()
endfunction()

# Each file that includes CLI11 compiles most of it anew, which takes far longer than its own code.
function(milrun_join_cli11_files target)
  if(MILRUN_PRECOMPILE)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    foreach(source IN LISTS ARGN)
      file(STRINGS ${source} uses REGEX "CLI::" LIMIT_COUNT 1)
      if(uses)
        set_source_files_properties(${source} PROPERTIES UNITY_GROUP cli11)
      endif()
    endforeach()
  endif()
endfunction()
