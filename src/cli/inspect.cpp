// milrun inspect
#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/print.h"
#include "core/shape.h"
#include "runtime/describe.h"
#include "runtime/inputs.h"
#include "tasks/hub/resolve.h"
#include "tasks/progress.h"

namespace milrun::cli {
namespace {

using Json = nlohmann::ordered_json;
using Rows = std::vector<std::vector<std::string>>;

std::string_view name_of(ColorLayout color) {
  constexpr std::string_view kNames[] = {"", "gray", "rgb", "bgr", "gray_float"};
  return kNames[static_cast<int>(color)];
}

Json to_json(const std::vector<Feature>& features) {
  Json list = Json::array();
  for (const Feature& feature : features) {
    Json& entry =
        list.emplace_back(Json{{"name", feature.name}, {"dtype", to_string(feature.dtype)}, {"shape", feature.shape}});
    if (!feature.description.empty()) entry["description"] = feature.description;
    for (const DimRange& range : feature.ranges) entry["ranges"].push_back(Json::array({range.low, range.high}));
    if (!feature.enumerated_shapes.empty()) entry["enumerated_shapes"] = feature.enumerated_shapes;
    if (feature.default_value) entry["default_value"] = *feature.default_value;
    if (feature.color != ColorLayout::kNone) entry["color"] = name_of(feature.color);
  }
  return list;
}

Json to_json(const FunctionInfo& function) {
  Json entry = {{"name", function.name},
                {"opset", function.opset},
                {"inputs", to_json(function.inputs)},
                {"outputs", to_json(function.outputs)},
                {"states", to_json(function.states)},
                {"op_counts", function.op_counts},
                {"missing_ops", function.missing_ops}};
  if (const std::optional<Classes>& classes = function.classes) {
    entry["classes"] = {{"labels", classes->labels},
                        {"labels_are_integers", classes->labels_are_integers},
                        {"scores_output", classes->scores_output},
                        {"label_output", classes->label_output}};
  }
  return entry;
}

/// Cuts between characters.
std::string shortened(const std::string& text) {
  constexpr size_t kShownBytes = 100;
  if (text.size() <= kShownBytes) return text;
  size_t end = kShownBytes;
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;
  return text.substr(0, end) + "...";
}

void add_features(const char* role, const std::vector<Feature>& features, Rows& rows) {
  for (const Feature& feature : features) {
    std::string notes;
    const auto note = [&](const std::string& text) { notes += (notes.empty() ? "" : "; ") + text; };
    if (feature.color != ColorLayout::kNone) note(fmt::format("{} image", name_of(feature.color)));
    if (!feature.ranges.empty() || !feature.enumerated_shapes.empty())
      note("takes " + runtime::allowed_shapes(feature));
    if (feature.default_value) note(fmt::format("{:g} by default", *feature.default_value));
    if (!feature.description.empty()) note(shortened(feature.description));
    rows.push_back(
        {role, feature.name, fmt::format("{} {}", to_string(feature.dtype), to_string(feature.shape)), notes});
  }
}

void add_op_counts(const FunctionInfo& function, Rows& rows) {
  constexpr size_t kLineWidth = 90;
  std::vector<std::pair<std::string, int64_t>> counts(function.op_counts.begin(), function.op_counts.end());
  std::ranges::sort(counts, {}, [](const auto& entry) { return std::pair(-entry.second, entry.first); });
  for (size_t i = 0; i < counts.size(); ++i) {
    if (i == 0 || rows.back()[1].size() > kLineWidth) rows.push_back({i == 0 ? "ops" : "", ""});
    rows.back()[1] += fmt::format("{} {}{}", counts[i].first, counts[i].second, i + 1 < counts.size() ? ", " : "");
  }
  if (!function.missing_ops.empty()) rows.push_back({"missing", "milrun lacks " + quoted_list(function.missing_ops)});
}

void print_section(std::string_view title, const Rows& rows) {
  if (rows.empty()) return;
  print_line(title);
  print_table(rows, 2);
}

void print_text(const ModelInfo& info) {
  for (const FunctionInfo& function : info.functions) {
    Rows rows;
    add_features("input", function.inputs, rows);
    add_features("state", function.states, rows);
    add_features("output", function.outputs, rows);
    if (const std::optional<Classes>& classes = function.classes) {
      rows.push_back({"classes", fmt::format("{} in {}: {}", classes->labels.size(), classes->scores_output,
                                             shortened(quoted_list(classes->labels)))});
    }
    add_op_counts(function, rows);
    const bool is_default = info.functions.size() > 1 && &function == info.functions.data();
    print_line(fmt::format("function {} ({}{})", function.name, function.opset, is_default ? ", the default" : ""));
    print_table(rows, 2);
  }
  Rows weights;
  for (const auto& [form, bytes] : info.weight_bytes) weights.push_back({form, tasks::size_text(bytes)});
  print_section("weights", weights);
  Rows metadata;
  for (const auto& [key, value] : info.metadata) metadata.push_back({key, shortened(value)});
  print_section("metadata", metadata);
}

void dump(const Json& json) { print_json(json.dump(2, ' ', false, Json::error_handler_t::replace)); }

void list_models(const tasks::ModelFolder& folder, const std::vector<std::string>& models, bool as_json) {
  Json list = Json::array();
  Rows rows;
  for (const std::string& model : models) {
    const int64_t bytes = folder.size(model);
    list.push_back({{"name", folder.name_of(model)}, {"bytes", bytes}});
    rows.push_back({folder.name_of(model), tasks::size_text(bytes)});
  }
  as_json ? dump({{"models", list}}) : print_table(rows);
}

}  // namespace

void inspect(const InspectArguments& arguments) {
  std::filesystem::path path = arguments.model;
  std::error_code error;
  if (tasks::is_hub_name(arguments.model) || std::filesystem::is_directory(path, error)) {
    const tasks::ModelFolder folder(arguments.model);
    const std::vector<std::string> models = folder.models();
    if (models.size() > 1 && arguments.function.empty()) return list_models(folder, models, arguments.json);
    if (tasks::is_hub_name(arguments.model) || !models.empty())
      path = folder.fetch_without_weights(folder.only_model());
    if (models.size() == 1 && !models[0].empty())
      print_message("note", "it holds one model, " + folder.name_of(models[0]));
  }
  ModelInfo info = milrun::inspect(path);
  if (!arguments.function.empty())
    info.functions = {info.functions[runtime::choose_function(info, arguments.function, arguments.model)]};
  if (!arguments.json) return print_text(info);
  Json result = {{"functions", Json::array()}, {"weight_bytes", info.weight_bytes}, {"metadata", info.metadata}};
  for (const FunctionInfo& function : info.functions) result["functions"].push_back(to_json(function));
  dump(result);
}

}  // namespace milrun::cli
