#include "convert.h"

#include "gil.h"
#include "milrun/convert.h"
#include "tasks/hub/resolve.h"

namespace milrun::python {

void define_convert(nb::module_& module) {
  module.def("convert", [](const nb::bytes& source, const nb::bytes& destination, bool overwrite) {
    interruptibly([&, from = to_path(source), to = to_path(destination)](const std::function<bool()>& cancelled) {
      convert(tasks::resolve_model(from), to, {overwrite, cancelled});
    });
  });
}

}  // namespace milrun::python
