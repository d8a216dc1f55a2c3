# The part of the command that reads the cells of a table.
set(table_sources batch/find_items.cpp outputs/job.cpp outputs/marks.cpp tables/columns.cpp tables/numbers.cpp
                  tables/table.cpp)
list(TRANSFORM table_sources PREPEND ${PROJECT_SOURCE_DIR}/src/cli/)
add_library(milrun_fuzz_tables STATIC ${table_sources})
target_link_libraries(milrun_fuzz_tables PUBLIC milrun_lists)

add_library(milrun_fuzz_targets STATIC audio.cpp files.cpp images.cpp lists.cpp models.cpp outcome.cpp requests.cpp
                                       photos.cpp tables.cpp targets.cpp)
target_include_directories(milrun_fuzz_targets PUBLIC ..)
target_link_libraries(milrun_fuzz_targets PUBLIC milrun_server PRIVATE milrun_fuzz_tables ZLIB::ZLIB)
target_compile_definitions(milrun_fuzz_targets PUBLIC MILRUN_FUZZ_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

milrun_add_tests(findings replay_test.cpp)
target_link_libraries(findings_tests PRIVATE milrun_fuzz_targets)

if(NOT MILRUN_FUZZ)
  target_compile_options(milrun_fuzz_targets PRIVATE -O0)
  target_compile_options(milrun_fuzz_tables PRIVATE -O0)
  return()
endif()

foreach(target IN ITEMS milrun milrun_tasks milrun_server milrun_lists milrun_fuzz_tables)
  target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()
# Tracing comparisons finds the magic numbers of a file format, but only slows the loops of a running program.
list(FILTER library_sources EXCLUDE REGEX "/src/(formats|importers)/")
set_source_files_properties(${library_sources} TARGET_DIRECTORY milrun
                            PROPERTIES COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)

file(GLOB engine_sources CONFIGURE_DEPENDS engine/*.cpp)
add_executable(milrun_fuzz ${engine_sources})
set(map_file _ZN6milrun8map_fileERKNSt10filesystem7__cxx114pathE)
target_compile_definitions(milrun_fuzz PRIVATE MILRUN_MAP_FILE="${map_file}")
target_compile_options(milrun_fuzz PRIVATE -fno-sanitize=undefined)
target_link_libraries(milrun_fuzz PRIVATE milrun_fuzz_targets protozero)
target_link_options(milrun_fuzz PRIVATE -fsanitize=fuzzer LINKER:--wrap=${map_file})
