#include "cli/call_setup.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "cli/outputs/print.h"
#include "cli/time_limit.h"
#include "core/ascii.h"
#include "core/dtype.h"
#include "core/mapped_file.h"
#include "core/place.h"
#include "core/shape.h"
#include "formats/npy.h"
#include "formats/zip.h"
#include "tasks/common/feature_json.h"
#include "tasks/common/features.h"
#include "tasks/hub/resolve.h"
#include "tasks/image/input.h"
#include "tasks/image/reader.h"
#include "tasks/kinds.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

bool exists(const std::string& path) {
  std::error_code error;
  return fs::exists(path, error);
}

bool is_json_file(const fs::path& path) { return same_letters(path.extension().string(), ".json"); }

template <class Number>
std::optional<Number> parse_number(const std::string& text) {
  Number value = 0;
  const std::from_chars_result result = std::from_chars(text.data(), text.data() + text.size(), value);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size()) return {};
  return value;
}

/// Reads "NAME=1x128".
void add_shape(const std::string& text, CallArguments& arguments) {
  const size_t equals = text.rfind('=');
  bool is_valid = equals != std::string::npos && equals > 0;
  std::vector<int64_t> shape;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data() + (is_valid ? equals : 0); is_valid && next != end;) {
    const std::from_chars_result result = std::from_chars(next + 1, end, shape.emplace_back());
    next = result.ptr;
    is_valid = result.ec == std::errc() && shape.back() >= 0 && (next == end || *next == 'x');
  }
  if (!is_valid) throw UsageError(fmt::format("--shape: '{}' is not of the form NAME=1x128", text));
  arguments.shapes[text.substr(0, equals)] = shape;
}

class InputReader {
 public:
  InputReader(const FunctionInfo& function, const CallArguments& arguments)
      : function_(function), arguments_(arguments) {}

  void add(const std::string& argument) {
    const size_t equals = argument.find('=');
    if (argument.starts_with('{') && !exists(argument)) return at_place("-i", [&] { add_json(argument); });
    if (equals == std::string::npos || exists(argument)) return add_unnamed(argument);
    const std::string name = argument.substr(0, equals);
    const std::string value = argument.substr(equals + 1);
    const Feature* input = find_input(name);
    // A text may happen to be the name of a file, and must not change its meaning if it is.
    if (input != nullptr && input->kind == FeatureKind::kScalar && input->dtype == DType::kString)
      return set(name, Tensor::of_string(value));
    if (value.empty()) fail_input("-i {} names no file", argument);
    const std::optional<Tensor> literal = exists(value) ? std::nullopt : read_literal(name, value);
    set(name, literal ? *literal : read_file(name, value));
  }

  TensorMap take() && { return std::move(inputs_); }

 private:
  /// A later array replaces an earlier one, as it does one of a folder. But whoever gives two images means two calls.
  void set(const std::string& name, Tensor tensor) {
    if (const auto image = images_.find(name); image != images_.end() && std::exchange(image->second.is_set, true)) {
      fail_input(
          "input '{}' is given again after {}, and this is one call; 'milrun classify', 'embed' and 'detect' "
          "take many photos",
          name, image->second.path);
    }
    inputs_.set(name, std::move(tensor));
  }

  /// Null if the model has none of that name, which the call will report.
  const Feature* find_input(const std::string& name) const {
    const auto found = std::ranges::find(function_.inputs, name, &Feature::name);
    return found == function_.inputs.end() ? nullptr : &*found;
  }

  /// An input that the model lacks is taken as an array, and the call reports its name.
  Feature input_or_array(const std::string& name) const {
    const Feature* input = find_input(name);
    return input != nullptr ? *input : Feature{.name = name, .shape = {kUnknownDim}};
  }

  std::vector<std::string> required_inputs() const {
    std::vector<std::string> required;
    for (const Feature& input : function_.inputs) {
      if (!input.default_value) required.push_back(input.name);
    }
    return required;
  }

  /// An object of inputs by name, or else the value of the only input that is needed.
  void add_json(std::string_view text) {
    const JsonDocument document(text, tasks::with_bare_nan());
    const std::vector<std::string> required = required_inputs();
    if (required.size() == 1) {
      const Feature input = input_or_array(required[0]);
      const bool is_its_value =
          input.kind == FeatureKind::kDictionary ? !document[input.name].is_object() : !document.root().is_object();
      if (is_its_value) return set(input.name, tasks::feature_from_json(document.root(), input));
    }
    if (!document.root().is_object())
      fail_input("expected an object of inputs by name; the model needs {}", quoted_list(required));
    for (const JsonView member : document.root().members()) {
      const Feature* input = find_input(std::string(member.key()));
      if (input == nullptr)
        fail_input("there is no input '{}'; the model needs {}", member.key(), quoted_list(required));
      set(input->name,
          at_place(fmt::format("input '{}'", input->name), [&] { return tasks::feature_from_json(member, *input); }));
    }
  }

  void add_unnamed(const fs::path& path) {
    std::error_code error;
    if (fs::is_directory(path, error)) return add_folder(path);
    const SharedBytes file = map_file(path);
    if (is_json_file(path)) return at_place(path.string(), [&] { add_json(file.text()); });
    if (formats::is_zip(file.text())) {
      const formats::Npz npz = formats::read_npz(path);
      for (const auto& [name, tensor] : npz.arrays) set(name, tensor);
      return;
    }
    const std::vector<std::string> required = required_inputs();
    if (required.size() != 1)
      fail_input("say which input {0} is, as in -i NAME={0}; the model needs {1}", path.string(),
                 quoted_list(required));
    set(required[0], read_file(required[0], path));
  }

  void add_folder(const fs::path& folder) {
    std::vector<fs::path> files;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
      const fs::path& file = entry->path();
      const bool is_input = file.extension() == ".npy" || (is_json_file(file) && find_input(file.stem()) != nullptr);
      if (is_input && !file.filename().string().starts_with('.')) files.push_back(file);
    }
    if (error) fail_environment("cannot read {}: {}", folder.string(), error.message());
    if (files.empty()) {
      fail_input("{} has no .npy file{}", folder.string(),
                 tasks::PhotoInput::fits(function_)
                     ? "; 'milrun classify', 'embed' and 'detect' take a folder of photos"
                     : "");
    }
    std::ranges::sort(files);
    for (const fs::path& file : files) set(file.stem().string(), read_file(file.stem().string(), file));
  }

  /// A number or JSON. Nothing if `value` is more likely the name of a file.
  std::optional<Tensor> read_literal(const std::string& name, const std::string& value) const {
    const Feature input = input_or_array(name);
    const bool is_json = value.starts_with('[') || value.starts_with('{');
    const bool takes_json = input.kind == FeatureKind::kDictionary || input.kind == FeatureKind::kSequence;
    if (is_json)
      return at_place(fmt::format("input '{}'", name), [&] { return tasks::parse_feature_json(value, input); });
    const std::vector<int64_t> ones(input.shape.size(), 1);
    if (!takes_json) {
      const std::optional<int64_t> integer = is_integer(input.dtype) ? parse_number<int64_t>(value) : std::nullopt;
      if (integer) return Tensor::of_int64s(ones, {*integer});
      const std::optional<double> number = parse_number<double>(value);
      if (number && input.dtype == DType::kInt64 && std::abs(*number) >= tasks::kFirstInexactInteger)
        fail_input("input '{}': '{}' is not an integer of 64 bits, written in full", name, tasks::excerpt(value));
      if (number) return Tensor::of_doubles(ones, {*number});
    }
    if (find_input(name) == nullptr && !fs::path(value).has_extension()) return Tensor::of_string(value);
    if (input.kind == FeatureKind::kArray) return std::nullopt;
    fail_input("input '{}': '{}' is neither a file nor {}", name, tasks::excerpt(value),
               !takes_json                            ? "a number"
               : input.kind == FeatureKind::kSequence ? "a JSON list"
                                                      : "a JSON object");
  }

  Tensor read_file(const std::string& name, const fs::path& path) {
    const SharedBytes file = map_file(path);
    if (formats::is_zip(file.text())) return array_in_npz(name, path);
    std::optional<Tensor> tensor;
    at_place(path.string(), [&] {
      if (is_lfs_pointer(file.text())) fail_input("it is a Git LFS pointer; run 'git lfs pull'");
      if (formats::is_npy(file.text()) && input_or_array(name).dtype == DType::kString) {
        tensor = formats::parse_npy_strings(file.text());
      } else if (formats::is_npy(file.text())) {
        tensor = formats::parse_npy(file.text());
      } else if (is_json_file(path)) {
        tensor = tasks::parse_feature_json(file.text(), input_or_array(name));
      } else if (tasks::is_image_file(file.text())) {
        tensor = image_input(name, tasks::decode_image(file.text()));
        images_.try_emplace(name, ImageFile{path});
      } else {
        fail_input("it is not a .npy, .npz, {} file", tasks::kImageFormats);
      }
    });
    return *tensor;
  }

  static Tensor array_in_npz(const std::string& name, const fs::path& path) {
    const TensorMap arrays = formats::read_npz(path).arrays;
    if (arrays.size() == 1) return arrays.begin()->second;
    at_place(path.string(), [&] { arrays.at(name); });
    return arrays.at(name);
  }

  Tensor image_input(const std::string& name, const tasks::Image& image) const {
    const Feature* input = find_input(name);
    if (input == nullptr) return to_tensor(image, ColorLayout::kRgb);
    if (input->color == ColorLayout::kNone) {
      fail_input("it is an image, and the model does not say that input '{}' is one; give that as .npy", name);
    }
    const auto chosen = arguments_.shapes.find(name);
    const std::vector<int64_t>& shape = chosen == arguments_.shapes.end() ? input->shape : chosen->second;
    if (shape.size() != 4 || shape[0] != input->shape[0] || shape[1] != input->shape[1]) {
      fail_input("the image '{}' needs a shape like {}, not {}", name, to_string(input->shape), to_string(shape));
    }
    return tasks::to_image_input(
        image, *input, shape,
        {.scaling = arguments_.scaling, .taker = fmt::format("input '{}'", name), .advice = "pass --resize"});
  }

  const FunctionInfo& function_;
  const CallArguments& arguments_;
  TensorMap inputs_;
  struct ImageFile {
    std::string path;
    bool is_set = false;
  };
  std::map<std::string, ImageFile> images_;  ///< The first for each input.
};

}  // namespace

OptionList call_options(CallArguments& arguments) {
  Options& options = arguments.options;
  const auto add_shapes = [&arguments](const Strings& shapes) {
    for (const std::string& shape : shapes) add_shape(shape, arguments);
  };
  const auto set_timeout = [](double seconds) {
    if (!(seconds > 0)) throw UsageError("--timeout must be above 0");
    start_time_limit(seconds);
  };
  return with_resize_option(
             {model_argument(arguments.model), tasks::function_option(options),
              Option("input", &arguments.inputs, "INPUT",
                     "NAME=FILE (.npy, .npz, .json or an image), NAME=VALUE, or a folder, .npz or .json of them",
                     {.syntax = Syntax::kNotEmpty, .letter = 'i', .changes_results = false}),
              tasks::scaling_option(arguments.scaling,
                                    "stretch, crop or fit each image to the model's size, or to its --shape"),
              Option("shape", setter<Strings>(add_shapes), "NAME=1x128",
                     "The shape of a random input or a resized image"),
              Option("random-inputs", &arguments.random_inputs, "", "Fill the inputs that are not given"),
              Option("random-weights", &options.random_weights, "",
                     "Invent the weights; the outputs then mean nothing"),
              tasks::seed_option(options.seed, "For random inputs and weights (default: 0)")}) +
         runtime_options(options) +
         OptionList{Option("timeout", setter<double>(set_timeout), "S", "Fail if loading and running take longer",
                           {.changes_results = false})};
}

Option state_option(CallArguments& arguments, std::string help) {
  return Option("state", &arguments.state_file, "FILE.npz", std::move(help),
                {.syntax = Syntax::kPath, .changes_results = false});
}

Job with_source(Job job, const CallArguments& arguments) {
  Strings names;
  for (const std::string& input : arguments.inputs) {
    const std::string path = path_of_input(input);
    names.push_back(path.empty() ? input : input.substr(0, input.size() - path.size()) + absolute_path(path).string());
  }
  if (!arguments.state_file.empty()) names.push_back(absolute_path(arguments.state_file));
  job.source.name = names.empty() ? "no input" : joint_name(names);
  return job;
}

std::filesystem::path model_path(const CallArguments& arguments) {
  const auto resolve = arguments.options.random_weights ? tasks::resolve_model_without_weights : tasks::resolve_model;
  return resolve(arguments.model);
}

Model open_model(const CallArguments& arguments) {
  Model model(model_path(arguments), arguments.options);
  if (arguments.options.random_weights) print_message("note", "the weights are random, so the outputs mean nothing");
  return model;
}

TensorMap read_input(const Model& model, const CallArguments& arguments, const std::string& argument) {
  InputReader reader(model.function(), arguments);
  reader.add(argument);
  return std::move(reader).take();
}

TensorMap gather_inputs(const Model& model, const CallArguments& arguments) {
  InputReader reader(model.function(), arguments);
  for (const std::string& argument : arguments.inputs) reader.add(argument);
  return complete_inputs(model, arguments, std::move(reader).take());
}

TensorMap complete_inputs(const Model& model, const CallArguments& arguments, TensorMap inputs) {
  if (arguments.random_inputs)
    return model.with_random_inputs(std::move(inputs), arguments.options.seed, arguments.shapes);
  for (const auto& entry : arguments.shapes) {
    if (inputs.find(entry.first) == nullptr) fail_input("--shape names '{}', which no -i gives", entry.first);
  }
  return inputs;
}

}  // namespace milrun::cli
