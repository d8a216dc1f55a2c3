#include "server/kserve/routes.h"

#include "core/error.h"
#include "server/json.h"
#include "server/kserve/infer.h"
#include "server/kserve/tensors.h"

namespace milrun::server::kserve {
namespace {

std::string version_list(const Served& served) {
  std::string versions;
  for (const Model& model : served.functions) append_item(versions, json_string(model.function().name));
  return versions;
}

std::string model_metadata(const Served& served, const FunctionInfo& function) {
  const auto describe = [](const std::vector<Feature>& features) {
    std::string list;
    for (const Feature& feature : features) {
      append_item(list, fmt::format(R"({{"name":{},"datatype":"{}","shape":{}}})", json_string(feature.name),
                                    datatype_name(feature.dtype), json_shape(shape_pattern(feature))));
    }
    return list;
  };
  return fmt::format(R"({{"name":"{}","versions":[{}],"platform":"coreml_mlprogram","inputs":[{}],"outputs":[{}]}})",
                     served.name, version_list(served), describe(function.inputs), describe(outputs_of(function)));
}

/// As much of Triton's configuration as its clients read.
std::string model_config(const Served& served, const FunctionInfo& function) {
  const auto describe = [](const std::vector<Feature>& features, bool are_inputs) {
    std::string list;
    for (const Feature& feature : features) {
      const std::string input_fields =
          are_inputs ? fmt::format(R"(,"format":"FORMAT_NONE","optional":{})", feature.default_value.has_value()) : "";
      append_item(list, fmt::format(R"({{"name":{},"data_type":"TYPE_{}","dims":{}{}}})", json_string(feature.name),
                                    feature.dtype == DType::kString ? "STRING" : datatype_name(feature.dtype),
                                    json_shape(shape_pattern(feature)), input_fields));
    }
    return list;
  };
  return fmt::format(
      R"({{"name":"{}","platform":"coreml_mlprogram","backend":"milrun","max_batch_size":0,"input":[{}],"output":[{}]{}}})",
      served.name, describe(function.inputs, true), describe(outputs_of(function), false),
      function.states.empty() ? "" : R"(,"sequence_batching":{})");
}

std::string repository_index(const Catalog& catalog) {
  std::string list;
  for (const Served& served : catalog.all()) {
    for (const Model& model : served.functions) {
      append_item(list, fmt::format(R"({{"name":"{}","version":{},"state":"READY"}})", served.name,
                                    json_string(model.function().name)));
    }
  }
  return "[" + list + "]";
}

/// A model's versions are its functions. Clients that know only Triton ask for "1".
const Model& choose_function(const Served& served, const std::string& version) {
  if (served.functions.empty()) {
    refuse(kNotFound, "'{}' is a bundle of speech models; use /v1/audio/transcriptions", served.name);
  }
  std::vector<std::string> names;
  for (const Model& model : served.functions) {
    if (names.emplace_back(model.function().name) == version) return model;
  }
  if (version == "1") return served.functions.front();
  refuse(kNotFound, "model '{}' has no version '{}'; its versions are its functions, {}", served.name, version,
         quoted_list(names));
}

}  // namespace

Route find_route(std::span<const std::string> path, const Catalog& catalog, Sequences& sequences) {
  if (path.empty()) {
    return metadata_route(fmt::format(
        R"({{"name":"milrun","version":"{}","extensions":["binary_tensor_data","classification","model_configuration",)"
        R"json("sequence","sequence(string_id)"]}})json",
        version()));
  }
  if (path.size() == 2 && path[0] == "repository" && path[1] == "index") {
    return metadata_route(repository_index(catalog), {}, "POST");
  }
  if (path.size() < 2 || path[0] != "models") return {};

  const Served& served = catalog.at(path[1]);
  const bool has_version = path.size() >= 4 && path[2] == "versions";
  const std::span<const std::string> rest = path.subspan(has_version ? 4 : 2);
  if (rest.size() > 1) return {};
  const std::string action = rest.empty() ? "" : rest[0];
  const auto ready = [&] {
    return metadata_route(fmt::format(R"({{"name":"{}","ready":true}})", served.name), served.name);
  };
  if (action == "ready" && !has_version) return ready();

  const Model& model = choose_function(served, has_version ? path[3] : "1");
  if (action == "ready") return ready();
  if (action.empty()) return metadata_route(model_metadata(served, model.function()), served.name);
  if (action == "config") return metadata_route(model_config(served, model.function()), served.name);
  if (action != "infer") return {};
  return {.name = "infer",
          .model = served.name,
          .method = "POST",
          .answer = [&](const Request& request) { return infer(request, served, model, sequences); },
          .needs_worker = true};
}

}  // namespace milrun::server::kserve
