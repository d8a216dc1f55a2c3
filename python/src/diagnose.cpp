// check and compare. Their samples come from Python, one at a time.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "diagnose/check.h"
#include "diagnose/compare/compare.h"
#include "interop.h"
#include "runtime/staged_features.h"
#include "tasks/common/output_names.h"
#include "tasks/hub/resolve.h"
#include "tasks/vision/detector.h"
#include "tasks/vision/photo_feed.h"

namespace milrun::python {
namespace {

// The callbacks below run without the GIL, and hold only handles. Their caller's arguments keep the objects alive.

TensorMap copied_tensors(nb::handle values) {
  Lender lender;
  TensorMap tensors;
  for (const auto& [name, tensor] : lender.lend(values)) tensors.set(name, runtime::deep_copy(tensor));
  return tensors;
}

std::string bytes_of(nb::handle bytes) { return to_path(nb::cast<nb::bytes>(bytes)); }

/// `samples` is a milrun._samples.Samples.
diagnose::Samples to_samples(nb::handle samples) {
  return {nb::cast<size_t>(samples.attr("count")),
          [samples](size_t index) {
            const nb::gil_scoped_acquire acquired;
            return bytes_of(samples.attr("name")(index).attr("encode")("utf-8", "backslashreplace"));
          },
          [samples](size_t index, size_t side) {
            const nb::gil_scoped_acquire acquired;
            return copied_tensors(samples.attr("read")(index, side));
          }};
}

std::string resolved(const nb::bytes& path) {
  return without_gil([name = to_path(path)] { return tasks::resolve_model(name); });
}

/// `side` is a name, and a model's path or the Samples of saved tensors.
diagnose::Side to_side(nb::handle side) {
  const std::string name = bytes_of(side[0]);
  if (nb::isinstance<nb::bytes>(side[1])) return {name, resolved(nb::cast<nb::bytes>(side[1]))};
  const diagnose::Samples saved = to_samples(nb::object(side[1]));
  return {name, "", saved.count, [saved](size_t index) { return saved.read(index, 0); }};
}

template <class Result>
nb::tuple in_all_forms(const Result& result) {
  return nb::make_tuple(to_texts(to_lines(result)), to_text(to_json(result)), to_text(to_html(result)));
}

nb::tuple check(const diagnose::Checker& checker, nb::handle inputs, const nb::dict& state, double min_snr_db,
                const std::map<std::string, std::string>& scopes) {
  Lender lender;
  const diagnose::Samples samples = to_samples(inputs);
  diagnose::CheckOptions options{lender.lend(state), min_snr_db, scopes};
  return in_all_forms(interruptibly([&](const std::function<bool()>& cancelled) {
    options.cancelled = cancelled;
    return checker.check(samples, options);
  }));
}

/// `settings` has the arguments of milrun.compare, checked and by name.
nb::tuple compare(const nb::list& given_sides, nb::handle inputs, const nb::dict& settings) {
  const auto text = [&](const char* key) { return nb::cast<std::string>(settings[key]); };
  const auto texts = [&](const char* key) { return nb::cast<std::vector<std::string>>(settings[key]); };
  const auto limit = [&](const char* key) { return nb::cast<std::optional<double>>(settings[key]); };
  const auto precision = [&](const char* key) {
    return settings[key].is_none() ? std::nullopt : std::optional(parse_precision(text(key)));
  };
  std::vector<diagnose::Side> sides;
  for (const nb::handle side : given_sides) sides.push_back(to_side(side));
  const diagnose::Samples samples = to_samples(inputs);
  diagnose::CompareOptions options{
      .model = {.function = text("function"), .threads = nb::cast<int>(settings["threads"]), .device = text("device")},
      .precision = precision("precision"),
      .reference_precision = precision("reference_precision"),
      .labels = {"labels", texts("labels"), nb::cast<bool>(settings["labels_are_folders"])},
      .class_names = texts("classes"),
      .holds_scores = tasks::is_named_as_scores,
      .min_snr_db = limit("min_snr_db"),
      .min_agreement = limit("min_agreement"),
      .layer_samples = nb::cast<size_t>(settings["layer_samples"])};
  const bool reads_names = nb::cast<bool>(settings["has_photos"]) && options.class_names.empty();
  return in_all_forms(interruptibly([&](const std::function<bool()>& cancelled) {
    const tasks::PhotoBundle first{sides[sides[0].is_model() ? 0 : 1].path, options.model};
    options.read_boxes = tasks::Detector::box_reader(first, options.class_names);
    if (reads_names && !options.labels.values.empty()) options.class_names = tasks::PhotoModel(first).class_names();
    options.cancelled = cancelled;
    return diagnose::compare(sides, samples, options);
  }));
}

void open_feed(tasks::PhotoFeed* self, const nb::list& models, const std::string& function, const std::string& input,
               const std::string& scaling) {
  std::vector<std::string> paths;
  for (const nb::handle model : models) paths.push_back(resolved(nb::cast<nb::bytes>(model)));
  without_gil([&] { new (self) tasks::PhotoFeed(paths, {function, input, {.scaling = scaling}}); });
}

nb::list prepare_photo(const tasks::PhotoFeed& self, const tasks::Photo& photo) {
  nb::list arrays;
  for (const Tensor& tensor : without_gil([&] { return self.prepare(photo); })) arrays.append(to_array(tensor));
  return arrays;
}

}  // namespace

void define_diagnose(nb::module_& module) {
  nb::class_<diagnose::Checker>(module, "Checker")
      .def("__init__",
           [](diagnose::Checker* self, const nb::bytes& path, const std::string& function, int threads) {
             without_gil([&, file = resolved(path)] {
               new (self) diagnose::Checker(file, {.function = function, .threads = threads});
             });
           })
      .def("check", check);
  module.def("compare", compare);
  nb::class_<tasks::PhotoFeed>(module, "PhotoFeed")
      .def("__init__", open_feed)
      .def("input", [](const tasks::PhotoFeed& self) { return to_text(self.feature().name); })
      .def("prepare", prepare_photo);
  nb::class_<FunctionInfo>(module, "Interface")
      .def("__init__",
           [](FunctionInfo* self, const nb::bytes& path, const std::string& function) {
             const ModelInfo info = without_gil([file = resolved(path)] { return inspect(file); });
             const auto named = std::ranges::find(info.functions, function, &FunctionInfo::name);
             new (self) FunctionInfo(named != info.functions.end() ? *named : info.functions.front());
           })
      .def("shape_in_stack", diagnose::shape_in_stack)
      .def("describe", [](const FunctionInfo& self) { return to_python(ModelInfo{.functions = {self}}); });
}

}  // namespace milrun::python
