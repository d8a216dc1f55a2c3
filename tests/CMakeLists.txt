find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(milrun_test_support STATIC ${support_sources})
target_include_directories(milrun_test_support PUBLIC .)
target_link_libraries(milrun_test_support PUBLIC milrun milrun_internal GTest::gtest GTest::gmock rapidcheck)
target_compile_definitions(milrun_test_support PRIVATE MILRUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

milrun_add_precompiled_headers(milrun_test_headers HEADERS gmock/gmock.h LIBRARIES GTest::gmock OPTIONS -O0)

function(milrun_add_tests folder)
  add_executable(${folder}_tests ${ARGN})
  target_link_libraries(${folder}_tests PRIVATE milrun_test_support)
  # GoogleTest's macros take far longer to optimise than the tests take to run.
  target_compile_options(${folder}_tests PRIVATE -O0)
  milrun_use_precompiled_headers(${folder}_tests milrun_test_headers)
  add_test(NAME ${folder} COMMAND ${folder}_tests --gtest_brief=1)
endfunction()

# One program per folder of src/, named FOLDER_tests.
foreach(folder IN LISTS library_folders ITEMS tasks threads)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(test_sources)
    milrun_add_tests(${folder} ${test_sources})
  endif()
endforeach()

if(TARGET tasks_tests)
  target_link_libraries(tasks_tests PRIVATE milrun_tasks PkgConfig::sndfile)
endif()

# These run the built command, as a user would.
file(GLOB test_sources CONFIGURE_DEPENDS cli/*.cpp)
milrun_add_tests(cli ${test_sources})
target_link_libraries(cli_tests PRIVATE nlohmann_json::nlohmann_json JPEG::JPEG PNG::PNG ZLIB::ZLIB)
target_compile_definitions(cli_tests PRIVATE MILRUN_COMMAND="$<TARGET_FILE:milrun_cli>")
add_dependencies(cli_tests milrun_cli)

# The example sees the public headers alone.
add_executable(predict_example ${PROJECT_SOURCE_DIR}/examples/predict.cpp)
target_link_libraries(predict_example PRIVATE milrun::milrun)
add_test(NAME example COMMAND predict_example ${CMAKE_CURRENT_SOURCE_DIR}/support/seven.mil)
set_tests_properties(example PROPERTIES PASS_REGULAR_EXPRESSION "^y starts with 7\n$")

add_subdirectory(fuzz)

# The Python tests put its folder on LD_LIBRARY_PATH. With no soname, it is not taken for the loader that it opens.
add_library(mock_vulkan MODULE mock_vulkan/loader.cpp)
target_link_libraries(mock_vulkan PRIVATE vulkan_headers ${CMAKE_DL_LIBS})
set_target_properties(mock_vulkan PROPERTIES OUTPUT_NAME vulkan SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY mock_vulkan)
