#include "task_options.h"

#include "core/error.h"

namespace milrun::python {
namespace {

using tasks::Option;
using tasks::Strings;

std::string read_string(const Option& option, nb::handle value) {
  if (option.rules.syntax == tasks::Syntax::kPath)
    return to_string(nb::bytes(nb::module_::import_("milrun._arguments").attr("encode_path")(value)));
  if (!nb::isinstance<nb::str>(value)) {
    const std::string message =
        fmt::format("{}{} must be a string, not {}", option.is<Strings>() ? "each item of " : "", option.keyword(),
                    nb::str(value.type().attr("__name__")).c_str());
    throw nb::type_error(message.c_str());
  }
  return to_string(nb::bytes(value.attr("encode")("utf-8", "surrogatepass")));
}

Strings read_strings(const Option& option, nb::handle values) {
  if (nb::isinstance<nb::str>(values)) {
    if (option.rules.syntax != tasks::Syntax::kNames) return {read_string(option, values)};
    throw nb::type_error(
        fmt::format("expected a list of names, not the one string {}", nb::repr(values).c_str()).c_str());
  }
  Strings strings;
  for (const nb::handle value : values) strings.push_back(read_string(option, value));
  return strings;
}

/// Python's integers have no bounds. One that is too large for an option without a range is clamped.
std::int64_t read_integer(const Option& option, nb::handle value) {
  int overflow = 0;
  std::int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (overflow != 0) number = overflow * INT64_MAX;
  const auto* range = std::get_if<tasks::IntegerRange>(&option.rules.range);
  if (range == nullptr || (overflow == 0 && number >= range->first && number <= range->second)) return number;
  const std::string expected =
      fmt::format("a number from {} to {}{}", range->first, range->second, option.has_no_default() ? ", or None" : "");
  fail_input("{} is {}; expected {}", option.keyword(), nb::str(value).c_str(),
             number > range->second || option.rules.expected.empty() ? expected : option.rules.expected);
}

tasks::OptionValue read_value(const Option& option, nb::handle value) {
  if (option.is<bool>()) return static_cast<bool>(nb::bool_(value));
  if (option.is<std::int64_t>()) return read_integer(option, value);
  if (option.is<double>()) return static_cast<double>(nb::float_(value));
  if (option.is<Strings>()) return read_strings(option, value);
  return read_string(option, value);
}

}  // namespace

void set_options(const tasks::OptionList& options, const nb::dict& arguments) {
  for (const Option& option : options) {
    const nb::object value = arguments[option.keyword().c_str()];
    if (value.is_none() && option.has_no_default()) continue;
    if (!option.binding.set(read_value(option, value)))
      fail_input("{} is {}, which is out of range", option.keyword(), nb::str(value).c_str());
  }
}

}  // namespace milrun::python
