#include "cli/diagnose/label_files.h"

#include <algorithm>
#include <cmath>

#include "cli/diagnose/array_files.h"
#include "cli/lists/list_source.h"
#include "cli/outputs/print.h"
#include "core/ascii.h"
#include "core/shape.h"
#include "tasks/common/features.h"

namespace milrun::cli {
namespace {

constexpr std::string_view kLabelNames[] = {"label", "labels", "class", "class_name", "target", "category", "y"};

std::optional<size_t> find_any_name(const Names& header, std::span<const std::string_view> names) {
  for (const std::string_view name : names) {
    if (const std::optional<size_t> found = find_name(header, std::string(name))) return found;
  }
  return std::nullopt;
}

/// A table may name a photo by any ending of its path, with or without the extension.
std::string label_of_photo(const std::map<std::string, std::string>& labels, const std::filesystem::path& photo) {
  for (const std::string& path : {absolute_path(photo).string(), absolute_path(photo).replace_extension().string()}) {
    for (size_t start = 0; start < path.size(); start = std::min(path.find('/', start), path.size()) + 1) {
      if (const auto found = labels.find(path.substr(start)); found != labels.end()) return found->second;
    }
  }
  return "";
}

Strings labels_in_table(ListOptions options, const std::string& chosen, const DataSet& data) {
  constexpr std::string_view kPhotoNames[] = {"path",       "file",  "file_name", "filename", "image", "image_path",
                                              "image_name", "photo", "filepath",  "image_id", "id"};
  // Only the cells are used, so any column will do as the items.
  options.columns.clear();
  const WantedColumns wanted{.names = {"label"}, .recognise = [&](const Names& header) {
                               const auto found =
                                   chosen.empty() ? find_any_name(header, kLabelNames) : find_name(header, chosen);
                               return found ? Indices{*found} : Indices();
                             }};
  const ItemList list = read_list(options, wanted, [](const std::string& note) { print_message("note", note); });
  const std::optional<size_t> column = find_label_column(list, options, chosen);
  if (!column) {
    fail_input("{}: expected the column 'label', but found {}; choose with --label-column, or add --no-header",
               options.path, quoted_list(list.columns));
  }
  std::optional<size_t> photos = options.has_header ? find_any_name(list.columns, kPhotoNames) : 0;
  if (!data.has_photos || photos == column) photos.reset();
  Strings labels;
  std::map<std::string, std::string> by_photo;
  for (const ItemReader next = list.read(); const std::optional<Item> item = next();) {
    if (!item->problem.empty()) fail_input("{}: {}", item->place, item->problem);
    labels.push_back(label_in(item->cells[*column]));
    if (!photos) continue;
    std::string photo = item->cells[*photos].text;
    std::ranges::replace(photo, '\\', '/');
    photo = std::filesystem::path(photo).lexically_normal();
    if (by_photo.emplace(photo, labels.back()).first->second != labels.back())
      fail_input("{}: '{}' has another label above", item->place, photo);
  }
  if (!photos) return labels;
  labels.resize(data.samples.count);
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = label_of_photo(by_photo, data.samples.name(i));
  if (std::ranges::all_of(labels, &std::string::empty)) {
    fail_input("{}: its column '{}' names none of the photos, such as {}, or their labels are empty", options.path,
               list.columns[*photos], data.samples.name(0));
  }
  return labels;
}

}  // namespace

bool is_label_name(const std::string& name) { return find_any_name({name}, kLabelNames).has_value(); }

Strings labels_in_array(formats::NpyRows& array, const std::string& path) {
  if (tasks::long_axes(array.shape()).size() > 1)
    fail_input("{}: the labels have the shape {}; expected one index or name for each sample", path,
               to_string(array.shape()));
  const Tensor tensor = array.whole();
  if (tensor.dtype() == DType::kString) return {tensor.strings().begin(), tensor.strings().end()};
  Strings labels;
  for (const double label : tensor.to_doubles()) labels.push_back(std::isnan(label) ? "" : fmt::format("{}", label));
  return labels;
}

std::optional<size_t> find_label_column(const ItemList& list, const ListOptions& options, const std::string& chosen) {
  if (chosen.empty() && !options.has_header) return list.columns.size() == 2 ? std::optional<size_t>(1) : std::nullopt;
  if (chosen.empty()) return find_any_name(list.columns, kLabelNames);
  for (size_t i = 0; i < list.columns.size(); ++i) {
    if (same_letters(list.columns[i], chosen) || std::to_string(i + 1) == chosen) return i;
  }
  fail_input("{} has no column '{}'; it has {}", options.path, chosen, quoted_list(list.columns));
}

std::string label_in(const Cell& cell) { return cell.is_json && cell.text == "null" ? "" : cell.text; }

diagnose::Labels read_labels(const std::string& path, const DataSetArguments& arguments, const DataSet& data) {
  diagnose::Labels labels{path};
  ArrayFiles arrays = open_arrays(path);
  if (arrays.size() > 1) {
    std::erase_if(arrays, [](const auto& entry) { return !is_label_name(entry.first); });
    if (arrays.size() != 1) fail_input("{} holds several arrays; name one of them 'labels'", path);
  }
  if (!arrays.empty()) {
    labels.values = labels_in_array(*arrays.begin()->second, path);
  } else {
    ListOptions options = arguments.batch.list;
    options.path = path;
    const std::string text = read_text_file(path, options.encoding);
    LineReader lines(text);
    const std::string first(LineReader(text).next().value_or(""));
    // The name of a class may hold commas, so only a .txt file with tabs is a table.
    const std::string extension = lower_case(std::filesystem::path(path).extension().string());
    // A spreadsheet may start with titles, which have one cell.
    const std::string& telling = extension == ".csv" || extension == ".tsv" ? text : first;
    if (telling.find_first_of(extension == ".txt" ? "\t" : ",;|\t{\"") != std::string::npos) {
      labels.values = labels_in_table(options, arguments.label_column, data);
    } else {
      if (options.has_header && is_label_name(first) && first != "y") lines.next();
      while (const std::optional<std::string_view> line = lines.next()) labels.values.emplace_back(*line);
    }
  }
  if (labels.values.empty()) fail_input("{} has no labels", path);
  return labels;
}

}  // namespace milrun::cli
