// milrun._native: models, states and convert. The Python package checks and converts their arguments. The other files
// add the tasks, check and compare.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "core/error.h"
#include "core/mapped_file.h"
#include "core/memory.h"
#include "core/place.h"
#include "core/stop_check.h"
#include "interop.h"
#include "milrun/convert.h"
#include "milrun/milrun.h"
#include "tasks/common/model_io.h"
#include "tasks/hub/interrupt.h"
#include "tasks/hub/resolve.h"

namespace milrun::python {
namespace {

/// A state that refuses to be touched while a call, which runs without the GIL, has it.
class GuardedState {
 public:
  explicit GuardedState(State state) : state_(std::move(state)) {}

  State& get() {
    if (lent_) throw Error(Error::Kind::kInput, "the state is in use by another call; give each thread its own");
    return state_;
  }

  class Loan {
   public:
    explicit Loan(GuardedState& owner) : owner_(owner), state_(owner.get()) { owner.lent_ = true; }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() { owner_.lent_ = false; }

    State* state() const { return &state_; }

   private:
    GuardedState& owner_;
    State& state_;
  };

 private:
  State state_;
  bool lent_ = false;
};

/// Also gives the name that will open the same model again.
nb::tuple open_model(const nb::bytes& path, const std::string& function, const std::string& precision, int threads,
                     bool optimize, const std::vector<std::string>& taps, const std::string& device) {
  const Options options{.function = function,
                        .precision = parse_precision(precision),
                        .threads = threads,
                        .optimize = optimize,
                        .taps = taps,
                        .device = device};
  auto [model, name] = without_gil([&, file = to_path(path)] {
    const std::string found = tasks::resolve_model(file);
    return std::pair(Model(found, options), tasks::is_hub_name(std::string(file)) ? tasks::pinned_name(file) : found);
  });
  return nb::make_tuple(std::move(model), nb::bytes(name.data(), name.size()));
}

nb::bytes pinned_name(const nb::bytes& path) {
  const std::string name = without_gil([file = to_path(path)] { return tasks::pinned_name(file); });
  return nb::bytes(name.data(), name.size());
}

Model with_bound_inputs(const Model& model, const nb::dict& inputs) {
  Lender lender;
  const TensorMap tensors = lender.lend(inputs);
  return interruptibly([&](const std::function<bool()>& cancelled) {
    const auto check = [&] { tasks::throw_if_cancelled(cancelled); };
    const StopCheck stop_check(check);
    return model.with_bound_inputs(tensors);
  });
}

nb::dict predict(const Model& model, const nb::dict& inputs, GuardedState* state,
                 const std::vector<std::tuple<std::string, int, std::int64_t, std::int64_t>>& unread, double timeout) {
  Lender lender;
  const TensorMap tensors = lender.lend(inputs);
  std::vector<Region> regions;
  regions.reserve(unread.size());
  for (const auto& [name, axis, begin, end] : unread) regions.push_back({name, axis, begin, end});
  std::optional<GuardedState::Loan> loan;
  if (state != nullptr) loan.emplace(*state);

  const TensorMap outputs = interruptibly([&](const std::function<bool()>& cancelled) {
    return model.predict(tensors, {.state = loan ? loan->state() : nullptr,
                                   .cancelled = cancelled,
                                   .unread = std::move(regions),
                                   .timeout_seconds = timeout});
  });

  nb::dict result;
  for (const auto& [name, tensor] : outputs) result[to_text(name)] = to_value(tensor);
  return result;
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    if (PyErr_Occurred() != nullptr) return;  // A signal handler raised, and that is what stopped the work.
    const char* name = error.kind() == Error::Kind::kModel       ? "ModelError"
                       : error.kind() == Error::Kind::kInput     ? "InputError"
                       : error.kind() == Error::Kind::kCancelled ? "CallTimeoutError"
                                                                 : "Error";
    const nb::object type = nb::module_::import_("milrun._errors").attr(name);
    PyErr_SetObject(type.ptr(), to_text(error.what()).ptr());
  } catch (const std::bad_alloc&) {
    PyErr_SetString(PyExc_MemoryError, out_of_memory_message().c_str());
  }
}

/// Lets Ctrl-C stop a download, which any function that takes a model's name may start.
bool signal_handler_raised() {
  if (gettid() != getpid()) return false;
  const nb::gil_scoped_acquire acquired;
  return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
}

nb::dict convert_model(const nb::bytes& source, const nb::bytes& destination, bool overwrite, bool keep_networks) {
  const RenamedFeatures renamed =
      interruptibly([&, from = to_path(source), to = to_path(destination)](const std::function<bool()>& cancelled) {
        return convert(tasks::resolve_model(from), to, {overwrite, cancelled, keep_networks});
      });
  nb::dict names;
  for (const auto& [old_name, new_name] : renamed) names[to_text(old_name)] = to_text(new_name);
  return names;
}

nb::list list_models(const nb::bytes& path) {
  const tasks::ModelFolder folder = without_gil([name = to_path(path)] { return tasks::ModelFolder(name); });
  nb::list names;
  for (const std::string& model : folder.models()) {
    const std::string name = folder.name_of(model);
    names.append(nb::bytes(name.data(), name.size()));
  }
  return names;
}

void define(nb::module_& module) {
  // Models that daemon threads hold at exit are not leaks.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  tasks::set_interrupt_check(signal_handler_raised);

  nb::class_<GuardedState>(module, "State")
      .def("read", [](GuardedState& self, const std::string& name) { return to_array(self.get().read(name)); })
      .def("write", [](GuardedState& self, const std::string& name,
                       const Array& value) { self.get().write(name, borrow(value)); })
      .def("reset", [](GuardedState& self) { self.get().reset(); })
      .def("copy", [](GuardedState& self) { return GuardedState(self.get()); });

  nb::class_<Model>(module, "Model")
      .def("with_function",
           [](const Model& self, const std::string& name) {
             return without_gil([&] { return self.with_function(name); });
           })
      .def("info", [](const Model& self) { return to_python(self.info()); })
      .def("function", [](const Model& self) { return to_text(self.function().name); })
      .def("threads", &Model::threads)
      .def("device", &Model::device)
      .def("make_state", [](const Model& self) { return GuardedState(self.make_state()); })
      .def("with_bound_inputs", with_bound_inputs)
      .def("predict", predict, "inputs"_a, "state"_a.none(), "unread"_a, "timeout"_a);

  define_tasks(module);
  define_diagnose(module);
  define_vision(module);
  define_detector(module);
  module.def("convert", convert_model);
  module.def("open_model", open_model);
  module.def("inspect", [](const nb::bytes& path) {
    return to_python(
        without_gil([file = to_path(path)] { return inspect(tasks::resolve_model_without_weights(file)); }));
  });
  module.def("pinned_name", pinned_name);
  module.def("list_models", list_models);
  module.def("check_precision", [](const std::string& name) { parse_precision(name); });
  module.def("check_device", [](const std::string& name) { check_device_name(name); });
  module.def("list_devices", [] { return to_python(without_gil(list_devices)); });
  module.def("parse_size", [](const std::string& text) { return parse_size(text); });
  module.def("set_max_memory", set_max_memory);
  module.def("max_memory", max_memory);
  module.def("version", [] { return to_text(version()); });
}

}  // namespace
}  // namespace milrun::python

NB_MODULE(_native, module) { milrun::python::define(module); }  // NOLINT: the macro names things its own way
