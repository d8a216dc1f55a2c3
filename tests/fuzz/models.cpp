// The targets that take a model.
#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "core/dtype.h"
#include "core/error.h"
#include "diagnose/check.h"
#include "exporters/coreml/model_writer.h"
#include "exporters/coreml/networks.h"
#include "formats/bundle.h"
#include "formats/model_location.h"
#include "fuzz/outcome.h"
#include "fuzz/targets.h"
#include "milrun/model.h"

namespace milrun::fuzz {
namespace {

constexpr int kMostSteps = 300;
constexpr std::clock_t kMostTicks = CLOCKS_PER_SEC / 10;

/// A bundle is opened by its folder, and anything else by its first file.
std::filesystem::path model_path(const Files& files, Folder& folder) {
  const auto describes_folder = [](const File& file) {
    return file.name == "coremldata.bin" || file.name == "metadata.json" || file.name == "Manifest.json";
  };
  const std::filesystem::path& root = folder.fill(files);
  return std::ranges::any_of(files, describes_folder) || !formats::stays_inside(files[0].name) ? root
                                                                                               : root / files[0].name;
}

Options options_for(const Files& files) {
  const auto has_weights = [](const File& file) { return file.name.ends_with("weight.bin"); };
  return {.threads = 1, .random_weights = std::ranges::none_of(files, has_weights)};
}

std::function<bool()> deadline() {
  return
      [steps = 0, start = std::clock()]() mutable { return ++steps > kMostSteps || std::clock() - start > kMostTicks; };
}

std::string call(const Model& model, const TensorMap& inputs, State& state, std::vector<Region> unread = {}) {
  return summary_of(model.predict(inputs, {&state, deadline(), std::move(unread)}));
}

std::string call_once(const Model& model) {
  State state = model.make_state();
  return call(model, model.with_random_inputs({}), state);
}

std::map<std::string, std::vector<int64_t>> other_shapes(const FunctionInfo& function) {
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const Feature& input : function.inputs) {
    std::vector<int64_t> shape = input.enumerated_shapes.empty() ? input.shape : input.enumerated_shapes.back();
    for (size_t axis = 0; axis < std::min(shape.size(), input.ranges.size()); ++axis) {
      if (shape[axis] > input.ranges[axis].low) --shape[axis];
    }
    shapes[input.name] = shape;
  }
  return shapes;
}

/// Random inputs are tame: finite, and in range if they are indices.
TensorMap with_wild_values(const TensorMap& inputs) {
  constexpr std::array<double, 7> kFloats{NAN, 0, -INFINITY, 3e38, -1, INFINITY, 1e-44};
  constexpr std::array<double, 7> kIntegers{INT32_MAX, 0, -1, INT32_MIN, 1, 100, -3};
  TensorMap wild;
  for (const auto& [name, tame] : inputs) {
    if (tame.dtype() == DType::kString || tame.keys() != nullptr) {
      wild.set(name, tame);
      continue;
    }
    Tensor values(DType::kFp64, tame.shape());
    for (int64_t i = 0; i < values.size(); ++i) {
      const size_t at = (i + wild.size()) % kFloats.size();
      static_cast<double*>(values.data())[i] = is_float(tame.dtype())          ? kFloats[at]
                                               : tame.dtype() == DType::kInt32 ? kIntegers[at]
                                                                               : static_cast<double>(at % 2);
    }
    wild.set(name, values);
  }
  return wild;
}

std::string call_in_every_way(const Model& model) {
  const FunctionInfo& function = model.function();
  State state = model.make_state();
  const TensorMap inputs = model.with_random_inputs({});
  std::string outcome = call(model, inputs, state) + '\n';
  outcome += outcome_of("wild", [&] { return call(model, with_wild_values(inputs), state); });
  outcome += outcome_of("partly read", [&] {
    std::vector<Region> unread;
    for (const Feature& output : function.outputs) {
      if (!output.shape.empty()) unread.push_back({output.name, output.shape.size() > 2 ? -2 : 0, 1});
    }
    return call(model, model.with_random_inputs({}, 1, other_shapes(function)), state, unread);
  });
  if (inputs.size() > 1)
    outcome += outcome_of("bound", [&] { return call_once(model.with_bound_inputs({*inputs.begin()})); });
  return outcome;
}

/// Three of each array along a new first axis: as the rows of a table, or with `is_sequence` as the steps of a
/// sequence.
TensorMap repeated(const TensorMap& inputs, bool is_sequence) {
  constexpr int64_t kCount = 3;
  TensorMap result = inputs;
  for (const auto& [name, one] : inputs) {
    if (one.dtype() == DType::kString || one.keys() != nullptr) continue;
    std::vector<int64_t> shape = one.shape();
    if (is_sequence) shape.insert(shape.begin(), 1);
    shape.insert(shape.begin(), kCount);
    Tensor many(one.dtype(), shape);
    const auto bytes = static_cast<size_t>(stored_bytes(one.dtype(), one.size()));
    for (int64_t i = 0; i < kCount; ++i)
      std::copy_n(static_cast<const char*>(one.data()), bytes, static_cast<char*>(many.data()) + i * bytes);
    result.set(name, many);
  }
  return result;
}

std::string convert_in_memory(const std::filesystem::path& path) {
  using namespace exporters::coreml;
  const auto ignore = [](const std::string& /*path*/, std::string_view /*contents*/) {};
  ModelTree tree = read_model_tree(formats::locate_model(path));
  make_ml_programs(tree);
  if (tree.was_network) place_weights(tree.program, "@model_path/weight.bin").write([](std::string_view /*piece*/) {});
  write_package(tree, ignore);
  write_compiled_model(tree, "", ignore);
  return "done";
}

std::string check_once(const std::filesystem::path& path, const Model& model) {
  const auto inputs = diagnose::Samples::of_one(model.with_random_inputs({}));
  return diagnose::Checker(path, {.threads = 1}).check(inputs, {.cancelled = deadline()}).verdict();
}

}  // namespace

std::string run_older_model(const Files& files, Folder& folder) {
  const std::filesystem::path path = model_path(files, folder);
  std::optional<Model> model;
  std::string outcome =
      outcome_of("call", [&] { return call_in_every_way(model.emplace(path, Options{.threads = 1})); });
  if (model && (model->function().takes_rows || model->function().takes_sequences)) {
    outcome += outcome_of("several", [&] {
      State state = model->make_state();
      return call(*model, repeated(model->with_random_inputs({}), !model->function().takes_rows), state);
    });
  }
  // Each of these reads the model again, so an input gets only one.
  const size_t choice = model ? pack(files).size() % 4 : 0;
  if (choice == 0) return outcome + outcome_of("inspect", [&] { return inspect(path).refusal; });
  if (choice == 1) return outcome + outcome_of("convert", [&] { return convert_in_memory(path); });
  if (choice == 2) return outcome + outcome_of("check", [&] { return check_once(path, *model); });
  return outcome + outcome_of("plain", [&] { return call_once(Model(path, {.threads = 1, .optimize = false})); });
}

std::string read_model(const Files& files, Folder& folder) {
  return outcome_of("read", [&] {
    const std::filesystem::path path = model_path(files, folder);
    const ModelInfo info = inspect(path);
    const std::string outcome = '\n' + outcome_of("convert", [&] { return convert_in_memory(path); });
    Options options = options_for(files);
    options.optimize = false;
    options.function = info.functions.back().name;
    return outcome + outcome_of("plain", [&] { return call_once(Model(path, options)); });
  });
}

std::string run_model(const Files& files, Folder& folder) {
  const std::filesystem::path path = model_path(files, folder);
  Options options = options_for(files);
  options.optimize = false;
  bool has_loaded = false;
  std::string plain = outcome_of("plain", [&] {
    const Model model(path, options);
    has_loaded = true;
    return call_once(model);
  });
  if (!has_loaded) return plain;
  return plain + outcome_of("optimised", [&] {
           options.optimize = true;
           if (const std::string* precision = contents_of(files, "precision"))
             options.precision = parse_precision(*precision);
           return call_in_every_way(Model(path, options));
         });
}

}  // namespace milrun::fuzz
