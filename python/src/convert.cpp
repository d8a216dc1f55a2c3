#include "convert.h"

#include "gil.h"
#include "milrun/convert.h"
#include "milrun/error.h"
#include "tasks/hub/resolve.h"

namespace milrun::python {

void define_convert(nb::module_& module) {
  module.def("convert", [](const nb::bytes& source, const nb::bytes& destination, bool overwrite) {
    const std::filesystem::path to = to_path(destination);
    try {
      const std::filesystem::path from = without_gil([file = to_path(source)] { return tasks::resolve_model(file); });
      ReleasedGil released;
      convert(from, to, {overwrite, [&] { return released.interrupted(); }});
    } catch (const Error&) {
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
      throw;
    }
  });
}

}  // namespace milrun::python
