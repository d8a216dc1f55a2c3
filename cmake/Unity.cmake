# Compiles neighbouring files as one unit, so that the headers and templates which they share are compiled once.
#
# A file-private name must therefore be unique within its folder. If the compiler reports a redefinition or an ambiguous
# name in a file that is "included from ... Unity/", rename one of the two. tests/python/test_build.py finds them all.
option(MILRUN_UNITY "Compile the files of a folder in a few units, not one by one" ON)

# Larger units make the first build a little faster, and the rebuild after an edit slower.
set(unit_bytes 100000)

# Highway compiles a file once for each instruction set by including it again, under the name that the file gives in
# HWY_TARGET_INCLUDE. This unit has itself included instead, and restores its name after its members have set theirs.
function(_milrun_add_highway_unit target name)
  set(unit ${CMAKE_CURRENT_BINARY_DIR}/Unity/${name}.cpp)
  set(own_name "#undef HWY_TARGET_INCLUDE\n#define HWY_TARGET_INCLUDE \"${unit}\"\n")
  list(TRANSFORM ARGN REPLACE "(.+)" "#include \"\\1\"\n" OUTPUT_VARIABLE members)
  string(CONCAT text "#include <kernels/targets.h>\n" ${own_name} "#include <hwy/foreach_target.h>\n" ${members} ${own_name})
  file(CONFIGURE OUTPUT ${unit} CONTENT "${text}" @ONLY)
  set_source_files_properties(${ARGN} PROPERTIES HEADER_FILE_ONLY ON)
  target_sources(${target} PRIVATE ${unit})
endfunction()

function(milrun_join_sources target)
  # The fuzzer replaces a function at link time, which misses the calls from within that function's own unit.
  if(NOT MILRUN_UNITY OR MILRUN_FUZZ)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes an included file for a header, in which a member whose type is file-private would be a mistake.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  set(highway_units)
  foreach(source IN LISTS sources)
    file(READ ${source} text)
    string(LENGTH "${text}" bytes)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    if(text MATCHES "#include <CLI/")
      continue()  # It is slow enough by itself.
    elseif(text MATCHES "HWY_TARGET_INCLUDE")
      if(folder STREQUAL "src/kernels/matmul")
        continue()  # These are tuned one by one, and a neighbour must not change what the compiler inlines in them.
      endif()
      string(APPEND group _highway)
      math(EXPR bytes "${bytes} * 2")  # They take about twice as long for their size.
    endif()

    math(EXPR number "(${bytes_in_${group}} + 0) / ${unit_bytes}")
    math(EXPR bytes_in_${group} "${bytes_in_${group}} + ${bytes}")
    if(group MATCHES "_highway$")
      list(APPEND highway_units ${group}_${number})
      list(APPEND members_of_${group}_${number} ${source})
    else()
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group}_${number})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES highway_units)
  foreach(unit IN LISTS highway_units)
    _milrun_add_highway_unit(${target} ${unit} ${members_of_${unit}})
  endforeach()
endfunction()
