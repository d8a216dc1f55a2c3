// The filters, tests, methods and functions that chat templates use. Any other is an error when it is called.
#pragma once

#include <string_view>

#include "tasks/jinja/value.h"

namespace milrun::tasks::jinja {

struct Arguments {
  Values plain;  ///< For all but a function, the first is the value that it applies to.
  Value named;   ///< A dict.
};

Value apply_filter(std::string_view name, const Arguments& arguments, Heap& heap);
bool passes_test(std::string_view name, const Values& arguments, Heap& heap);
Value call_method(std::string_view name, const Arguments& arguments, Heap& heap);

bool is_function(std::string_view name);
Value call_function(std::string_view name, const Arguments& arguments, Heap& heap);

}  // namespace milrun::tasks::jinja
