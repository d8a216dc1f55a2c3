#include "cli/call_setup.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "cli/print.h"
#include "core/mapped_file.h"
#include "core/place.h"
#include "core/shape.h"
#include "formats/npy.h"
#include "formats/zip.h"
#include "tasks/hub/resolve.h"
#include "tasks/image/reader.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

bool exists(const std::string& path) {
  std::error_code error;
  return fs::exists(path, error);
}

std::optional<double> parse_number(const std::string& text) {
  double value = 0;
  const std::from_chars_result result = std::from_chars(text.data(), text.data() + text.size(), value);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size()) return {};
  return value;
}

class InputReader {
 public:
  InputReader(const FunctionInfo& function, const CallArguments& arguments)
      : function_(function), arguments_(arguments) {}

  void add(const std::string& argument) {
    const size_t equals = argument.find('=');
    if (equals == std::string::npos || exists(argument)) return add_unnamed(argument);
    const std::string name = argument.substr(0, equals);
    const std::string value = argument.substr(equals + 1);
    if (value.empty()) fail_input("-i {} names no file", argument);
    const std::optional<double> number = parse_number(value);
    inputs_.set(name, number && !exists(value) ? single_value(name, *number) : read_file(name, value));
  }

  TensorMap take() && { return std::move(inputs_); }

 private:
  /// Null if the model has none of that name, which the call will report.
  const Feature* find_input(const std::string& name) const {
    const auto found = std::ranges::find(function_.inputs, name, &Feature::name);
    return found == function_.inputs.end() ? nullptr : &*found;
  }

  void add_unnamed(const fs::path& path) {
    std::error_code error;
    if (fs::is_directory(path, error)) return add_folder(path);
    if (formats::is_zip(map_file(path).text())) {
      const formats::Npz npz = formats::read_npz(path);
      for (const auto& [name, tensor] : npz.arrays) inputs_.set(name, tensor);
      return;
    }
    std::vector<std::string> required;
    for (const Feature& input : function_.inputs) {
      if (!input.default_value) required.push_back(input.name);
    }
    if (required.size() != 1)
      fail_input("say which input {0} is, as in -i NAME={0}; the model needs {1}", path.string(),
                 quoted_list(required));
    inputs_.set(required[0], read_file(required[0], path));
  }

  void add_folder(const fs::path& folder) {
    std::vector<fs::path> files;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
      const fs::path& file = entry->path();
      if (file.extension() == ".npy" && !file.filename().string().starts_with('.')) files.push_back(file);
    }
    if (error) fail_environment("cannot read {}: {}", folder.string(), error.message());
    if (files.empty()) fail_input("{} has no .npy file", folder.string());
    std::ranges::sort(files);
    for (const fs::path& file : files) inputs_.set(file.stem().string(), read_file(file.stem().string(), file));
  }

  Tensor single_value(const std::string& name, double value) const {
    const Feature* input = find_input(name);
    Tensor tensor(DType::kFp64, std::vector<int64_t>(input != nullptr ? input->shape.size() : 0, 1));
    *static_cast<double*>(tensor.data()) = value;
    return tensor;
  }

  Tensor read_file(const std::string& name, const fs::path& path) const {
    const SharedBytes file = map_file(path);
    if (formats::is_zip(file.text())) return array_in_npz(name, path);
    std::optional<Tensor> tensor;
    at_place(path.string(), [&] {
      if (is_lfs_pointer(file.text())) fail_input("it is a Git LFS pointer; run 'git lfs pull'");
      if (formats::is_npy(file.text())) {
        tensor = formats::parse_npy(file.text());
      } else if (tasks::is_image_file(file.text())) {
        tensor = image_input(name, tasks::decode_image(file.text()));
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
    if (arguments_.resize) return to_tensor(resize(image, shape[3], shape[2]), input->color);
    const bool is_fixed = input->ranges.empty() && input->enumerated_shapes.empty();
    if (is_fixed && (image.width() != shape[3] || image.height() != shape[2])) {
      fail_input("the image is {}x{}, and input '{}' takes {}x{}; pass --resize to stretch it", image.width(),
                 image.height(), name, shape[3], shape[2]);
    }
    return to_tensor(image, input->color);
  }

  const FunctionInfo& function_;
  const CallArguments& arguments_;
  TensorMap inputs_;
};

}  // namespace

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
