// What the bindings of the tasks share. A Python method passes on its `locals()`, and the task's table of options says
// which of them to take and how to convert each.
#pragma once

#include "interop.h"
#include "tasks/common/scores.h"
#include "tasks/option.h"

namespace milrun::python {

/// `arguments` must have every option's keyword, and may have others.
void set_options(const tasks::OptionList& options, const nb::dict& arguments);

/// A copy of the task for one call.
template <class Task>
Task with_call_options(Task task, const nb::dict& arguments) {
  set_options(task.call_options(), arguments);
  return task;
}

/// A class whose constructor takes the model and the arguments, and opens the task.
template <class Task>
nb::class_<Task> define_task(nb::module_& module, const char* name) {
  return nb::class_<Task>(module, name)
      .def("__init__", [](Task* self, const nb::bytes& model, const nb::dict& arguments) {
        Task task;
        task.model = to_string(model);
        set_options(task.open_options(), arguments);
        without_gil([&] { task.open(); });
        new (self) Task(std::move(task));
      });
}

/// The best first.
inline nb::dict to_dict(const tasks::Scores& scores) {
  nb::dict result;
  for (const auto& [name, score] : tasks::best_first(scores)) result[to_text(name)] = score;
  return result;
}

}  // namespace milrun::python
