#include "cli/diagnose/sample_sources.h"

#include <algorithm>

#include "cli/diagnose/array_files.h"
#include "cli/diagnose/label_files.h"
#include "core/ascii.h"
#include "runtime/inputs.h"

namespace milrun::cli {
namespace {

bool has_input(const FunctionInfo& function, const std::string& name) {
  return std::ranges::count(function.inputs, name, &Feature::name) > 0;
}

/// Empty unless the model needs just one.
std::string only_required_input(const FunctionInfo& function) {
  const auto is_required = [](const Feature& input) { return !input.default_value; };
  if (std::ranges::count_if(function.inputs, is_required) != 1) return "";
  return std::ranges::find_if(function.inputs, is_required)->name;
}

/// The arrays at `path` by the inputs that they are for. It moves an array of labels among them to `labels`.
ArrayFiles arrays_by_input(const FunctionInfo& function, const std::string& input, const std::string& path,
                           std::shared_ptr<formats::NpyRows>& labels) {
  ArrayFiles arrays = open_arrays(path);
  std::erase_if(arrays, [&](const auto& entry) {
    const bool holds_labels = arrays.size() > 1 && is_label_name(entry.first) && !has_input(function, entry.first);
    if (holds_labels) labels = entry.second;
    return holds_labels;
  });
  if (!input.empty() && arrays.contains(input)) return {{input, arrays.at(input)}};
  const std::string only = input.empty() ? only_required_input(function) : input;
  if (arrays.size() == 1 && !only.empty() && (!input.empty() || !has_input(function, arrays.begin()->first)))
    return {{only, arrays.begin()->second}};
  return input.empty() && !arrays.contains("") ? arrays : ArrayFiles();
}

}  // namespace

SampleSource SourceFinder::find(const std::string& argument) {
  const std::string path = path_of_input(argument);
  const std::string input = argument.substr(0, path.empty() || path == argument ? 0 : argument.find('='));
  const auto feature = std::ranges::find(model_.function().inputs, input, &Feature::name);
  const bool takes_arrays = feature == model_.function().inputs.end() || feature->kind == FeatureKind::kArray;
  if (!path.empty() && takes_arrays) {
    if (std::optional<SampleSource> stack = find_stack(input, path)) return std::move(*stack);
    if (std::optional<SampleSource> photos = find_photos(input, path)) return std::move(*photos);
  }
  SampleSource source{.name = [argument](size_t /*index*/) { return argument; },
                      .read = [&model = model_, &arguments = arguments_, argument](
                                  size_t /*index*/) { return std::vector{read_input(model, arguments, argument)}; }};
  for (const auto& [name, tensor] : read_input(model_, arguments_, argument)) source.inputs.push_back(name);
  return source;
}

std::optional<SampleSource> SourceFinder::find_stack(const std::string& input, const std::string& path) const {
  const FunctionInfo& function = model_.function();
  std::shared_ptr<formats::NpyRows> labels;
  SampleSource source;
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const auto& [name, array] : arrays_by_input(function, input, path, labels)) {
    source.inputs.push_back(name);
    const auto shape = diagnose::shape_in_stack(function, name, array->shape());
    if (!shape) continue;
    if (!shapes.empty() && std::cmp_not_equal(array->shape()[0], source.count)) {
      fail_input("{}: '{}' has {} samples, and '{}' has {}", path, shapes.begin()->first, source.count, name,
                 array->shape()[0]);
    }
    source.count = array->shape()[0];
    shapes[name] = *shape;
  }
  if (source.inputs.empty() || (shapes.empty() && !labels)) return std::nullopt;
  if (labels) source.labels = {path, labels_in_array(*labels, path)};
  source.name = [path, is_stack = !shapes.empty()](size_t index) {
    return is_stack ? fmt::format("{}[{}]", path, index) : path;
  };
  // The files are open only while they are in use, since a folder may have more of them than a process can hold open.
  source.read = [&function, input, path, shapes, last = source.count - 1, open = ArrayFiles()](size_t index) mutable {
    std::shared_ptr<formats::NpyRows> unused;
    if (open.empty()) open = arrays_by_input(function, input, path, unused);
    TensorMap tensors;
    for (const auto& [name, array] : open) {
      const auto shape = shapes.find(name);
      tensors.set(name, shape == shapes.end() ? array->whole()
                                              : array->row(static_cast<int64_t>(index)).reshaped(shape->second));
    }
    if (index == last) open.clear();
    return std::vector{tensors};
  };
  return source;
}

/// A photo that is named by itself is not scaled without need, just as by `run`.
bool SourceFinder::takes_as_it_is(const std::string& input, const std::string& photo) const {
  if (!arguments_.scaling.empty() || arguments_.photo.crop_fraction) return false;
  const tasks::Photo file = tasks::Photo::from_file(photo);
  return std::ranges::any_of(model_.function().inputs, [&](const Feature& own) {
    return (input.empty() || own.name == input) && own.color != ColorLayout::kNone && own.shape.size() == 4 &&
           runtime::is_allowed(own, {1, own.shape[1], file.pixels().height(), file.pixels().width()});
  });
}

std::optional<SampleSource> SourceFinder::find_photos(const std::string& input, const std::string& path) {
  if (!tasks::PhotoInput::fits(model_.function()) || (!input.empty() && !has_input(model_.function(), input)))
    return std::nullopt;
  const std::string extension = lower_case(std::filesystem::path(path).extension().string());
  const bool is_folder = std::filesystem::is_directory(path);
  ListOptions options = arguments_.batch.list;
  if (is_folder) {
    if (!open_arrays(path).empty()) return std::nullopt;
  } else if (std::ranges::count(tasks::photo_extensions(), extension) > 0) {
    if (takes_as_it_is(input, path)) return std::nullopt;
  } else if (std::ranges::count(Strings{".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson"}, extension) > 0) {
    options.path = path;
  } else {
    return std::nullopt;
  }
  const ItemList list =
      find_files(options.path.empty() ? Strings{path} : Strings(), options, tasks::photo_extensions());
  const std::optional<size_t> column =
      options.path.empty() ? std::nullopt : find_label_column(list, options, arguments_.label_column);

  SampleSource source{.count = list.size, .labels = {.source = path, .are_folders = is_folder}};
  const auto paths = std::make_shared<Strings>();
  for (const ItemReader next = list.read(); const std::optional<Item> item = next();) {
    if (!item->problem.empty()) fail_input("{}: {}", item->place, item->problem);
    const std::filesystem::path photo = paths->emplace_back(item->values[0]);
    // A wrong path in a list should not show only after minutes of work.
    if (std::error_code error; !exists(status(photo, error)))
      fail_environment("cannot read {}: {}", photo.string(), error.message());
    if (is_folder) source.labels.values.push_back(photo.lexically_relative(path).parent_path());
    if (column) source.labels.values.push_back(label_in(item->cells[*column]));
  }

  std::shared_ptr<const tasks::PhotoFeed>& feed = feeds_[input];
  tasks::FeedOptions chosen{arguments_.options.function, input, arguments_.photo, arguments_.shapes};
  chosen.photo.scaling = arguments_.scaling;
  if (!feed) feed = std::make_shared<const tasks::PhotoFeed>(sides_, chosen);
  source.inputs = {feed->feature().name};
  source.name = [paths](size_t index) { return (*paths)[index]; };
  source.read = [paths, feed](size_t index) {
    std::vector<TensorMap> sides;
    for (const Tensor& tensor : feed->prepare(tasks::Photo::from_file((*paths)[index])))
      sides.push_back({{feed->feature().name, tensor}});
    return sides;
  };
  return source;
}

}  // namespace milrun::cli
