#pragma once

#include <nanobind/nanobind.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace milrun::python {

namespace nb = nanobind;

/// A Python string, also of bytes that are not UTF-8: names and messages can quote a damaged file.
inline nb::object to_text(std::string_view bytes) {
  PyObject* text = PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "backslashreplace");
  if (text == nullptr) throw nb::python_error();
  return nb::steal(text);
}

inline std::filesystem::path to_path(const nb::bytes& path) { return std::string(path.c_str(), path.size()); }

}  // namespace milrun::python
