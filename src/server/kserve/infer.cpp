#include "server/kserve/infer.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <optional>
#include <span>

#include "core/dtype.h"
#include "core/error.h"
#include "server/base/request_json.h"
#include "server/kserve/features.h"
#include "server/kserve/tensors.h"
#include "tasks/common/features.h"
#include "tasks/image/input.h"
#include "tasks/image/reader.h"

namespace milrun::server::kserve {
namespace {

struct WantedOutput {
  Feature feature;
  bool is_binary = false;
  std::uint64_t classes = 0;  ///< If not 0, this many of the best scores replace the tensor.
};

std::string names_of(const std::vector<Feature>& features) {
  std::vector<std::string> names(features.size());
  std::ranges::transform(features, names.begin(), &Feature::name);
  return quoted_list(names);
}

size_t json_length(const Request& request) {
  const std::string_view text = request.header("inference-header-content-length");
  if (text.empty()) return request.body.size();
  size_t length = 0;
  const std::from_chars_result result = std::from_chars(text.data(), text.data() + text.size(), length);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size() || length > request.body.size()) {
    refuse(kBadRequest, "Inference-Header-Content-Length is '{}', and the body has {} bytes", text,
           request.body.size());
  }
  return length;
}

Tensor image_input(std::string_view file, const Feature& input, const std::string& scaling) {
  if (input.color == ColorLayout::kNone) fail_input("only an image input takes BYTES");
  if (input.shape.size() != 4) fail_input("the model declares no size for the image; send a tensor");
  return tasks::to_image_input(
      tasks::decode_image(file, kMaxImagePixels), input, input.shape,
      {.scaling = scaling, .taker = "the model", .advice = "set the request's parameter 'resize'"});
}

/// Empty if images may not be resized.
std::string scaling_of(const RequestJson& parameters) {
  const bool resize = parameters.flag("resize");
  const std::optional<RequestJson> scaling = parameters.find("scaling");
  if (!scaling) return resize ? "stretch" : "";
  tasks::parse_scaling(scaling->string());
  return std::string(scaling->string());
}

TensorMap read_inputs(const RequestJson& body, std::string_view binary, const FunctionInfo& function) {
  const std::string scaling = scaling_of(parameters_of(body));
  TensorMap inputs;
  for (const RequestJson& input : body.at("inputs").items()) {
    const std::string name(input.at("name").string());
    const auto feature = std::ranges::find(function.inputs, name, &Feature::name);
    if (feature == function.inputs.end()) {
      refuse(kBadRequest, "the inputs are {}; there is no input '{}'", names_of(function.inputs), name);
    }
    if (inputs.find(name) != nullptr) refuse(kBadRequest, "input '{}' is given twice", name);
    try {
      const Tensor given = read_tensor(input, binary, wire_dtype(*feature) == DType::kString,
                                       [&](std::string_view file) { return image_input(file, *feature, scaling); });
      inputs.set(name, from_request(given, *feature, function));
    } catch (const Error& error) {
      // The parser of a dictionary's JSON blames a model's file, and this is the client's.
      if (feature->kind == FeatureKind::kDictionary) fail_input("input '{}': {}", name, error.what());
      rethrow_at(fmt::format("input '{}'", name), error);
    }
  }
  if (!binary.empty()) refuse(kBadRequest, "the body has {} bytes that belong to no input", binary.size());
  for (const Feature& input : function.inputs) {
    if (!input.default_value && inputs.find(input.name) == nullptr)
      refuse(kBadRequest, "input '{}' is missing", input.name);
  }
  return inputs;
}

std::vector<WantedOutput> choose_outputs(const RequestJson& body, const FunctionInfo& function) {
  const std::vector<Feature> features = outputs_of(function);
  const bool are_binary = parameters_of(body).flag("binary_data_output");
  std::vector<WantedOutput> wanted;
  const std::optional<RequestJson> list = body.find("outputs");
  if (!list || list->items().empty()) {
    for (const Feature& feature : features) wanted.push_back({feature, are_binary});
    return wanted;
  }
  for (const RequestJson& output : list->items()) {
    const std::string_view name = output.at("name").string();
    const auto feature = std::ranges::find(features, name, &Feature::name);
    if (feature == features.end()) {
      refuse(kBadRequest, "the outputs are {}; there is no output '{}'", names_of(features), name);
    }
    if (std::ranges::any_of(wanted, [&](const WantedOutput& other) { return other.feature.name == name; })) {
      refuse(kBadRequest, "output '{}' is asked for twice", name);
    }
    const RequestJson parameters = parameters_of(output);
    const std::optional<RequestJson> classes = parameters.find("classification");
    wanted.push_back({*feature, parameters.flag("binary_data", are_binary), classes ? classes->whole_number() : 0});
  }
  return wanted;
}

/// Of the functions that have all the states of `model`, the one with the most, so that few tensors need copying.
const Model& state_maker(const Served& served, const Model& model) {
  const Model* best = &model;
  for (const Model& other : served.functions) {
    const std::vector<Feature>& states = other.function().states;
    const auto has = [&](const Feature& wanted) {
      const auto found = std::ranges::find(states, wanted.name, &Feature::name);
      return found != states.end() && found->dtype == wanted.dtype && found->shape == wanted.shape;
    };
    if (states.size() > best->function().states.size() && std::ranges::all_of(model.function().states, has))
      best = &other;
  }
  return *best;
}

/// Nothing if the request has no effect on a sequence. A function without state can still start or end one.
std::optional<Sequences::Call> sequence_call(const RequestJson& parameters, const Served& served, const Model& model) {
  constexpr size_t kMaxIdBytes = 256;
  const Model& maker = state_maker(served, model);
  if (maker.function().states.empty()) return std::nullopt;
  const bool starts = parameters.flag("sequence_start");
  const bool ends = parameters.flag("sequence_end");
  if (model.function().states.empty() && !starts && !ends) return std::nullopt;
  const std::optional<RequestJson> id = parameters.find("sequence_id");
  if (!id || (id->is_string() ? id->string().empty() : id->whole_number() == 0)) {
    refuse(kBadRequest, "model '{}' has state, so a request needs a 'sequence_id', and the first a 'sequence_start'",
           served.name);
  }
  if (id->is_string() && id->string().size() > kMaxIdBytes) {
    refuse(kBadRequest, "a 'sequence_id' may take at most {} bytes", kMaxIdBytes);
  }
  return Sequences::Call{served.name, id->is_string() ? json_text(id->string()) : std::to_string(id->whole_number()),
                         starts, ends, &maker};
}

/// The positions of the `count` highest scores, from the highest down, with NaN last.
std::vector<size_t> best_of(std::span<const double> scores, size_t count) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + count, {},
                            [&](size_t i) { return std::pair(std::isnan(scores[i]) ? HUGE_VAL : -scores[i], i); });
  order.resize(count);
  return order;
}

/// "SCORE:INDEX[:LABEL]" for the best classes of each row.
void write_classes(const WantedOutput& wanted, const Tensor& tensor, const FunctionInfo& function,
                   OutputWriter& writer) {
  if (tensor.dtype() == DType::kString)
    refuse(kBadRequest, "output '{}' holds strings, so it has no classification", wanted.feature.name);
  const std::vector<double> scores = tensor.to_doubles();
  const std::vector<std::int64_t>& declared = wanted.feature.shape;
  const bool is_vector = tensor.shape().empty() || std::ranges::count(declared, 1) + 1 >= std::ssize(declared);
  const std::int64_t declared_count = tasks::element_count(wanted.feature);
  const bool has_samples = is_vector && function.takes_sequences && declared_count > 0 &&
                           tensor.size() > declared_count && tensor.size() % declared_count == 0;
  const bool is_one_row = is_vector && !function.takes_rows && !has_samples;
  std::vector<std::int64_t> shape = is_one_row    ? std::vector{tensor.size()}
                                    : has_samples ? std::vector{tensor.size() / declared_count, declared_count}
                                                  : tensor.shape();
  if (function.takes_rows && shape.size() == 1) shape.push_back(1);
  const size_t columns = shape.back();
  const size_t count = std::min<std::uint64_t>(wanted.classes, columns);
  std::span<const std::string> labels;
  if (function.classes && function.classes->scores_output == wanted.feature.name) labels = function.classes->labels;

  std::vector<std::string> strings;
  for (size_t first = 0; first < scores.size(); first += columns) {
    for (const size_t i : best_of(std::span(scores).subspan(first, columns), count)) {
      const double score = scores[first + i];
      const std::string text = is_float(tensor.dtype()) && tensor.keys() == nullptr
                                   ? fmt::format("{}", static_cast<float>(score))
                                   : fmt::format("{}", score);
      const std::string label = tensor.keys() != nullptr
                                    ? ":" + tasks::element_text(*tensor.keys(), static_cast<std::int64_t>(i))
                                : i < labels.size() ? ":" + labels[i]
                                                    : "";
      strings.push_back(fmt::format("{}:{}{}", text, i, label));
    }
  }
  shape.back() = count;
  writer.add(wanted.feature.name, Tensor::of_strings(shape, std::move(strings)), wanted.is_binary);
}

}  // namespace

std::vector<Feature> outputs_of(const FunctionInfo& function) {
  std::vector<Feature> outputs = function.outputs;
  if (function.classes && !function.classes->label_output.empty()) {
    outputs.push_back({.name = function.classes->label_output,
                       .dtype = function.classes->labels_are_integers ? DType::kInt64 : DType::kString,
                       .shape = {1}});
  }
  return outputs;
}

Response infer(const Request& request, const Served& served, const Model& model, Sequences& sequences) {
  const FunctionInfo& function = model.function();
  const std::string_view bytes = request.body;
  const size_t length = json_length(request);
  const bool is_raw = length == 0 && !bytes.empty();
  const RequestJson body = is_raw                       ? RequestJson::parse(raw_request_json(function, bytes.size()))
                           : needs_exact_json(function) ? RequestJson::parse_exactly(bytes.substr(0, length))
                                                        : RequestJson::parse(bytes.substr(0, length), "data");
  OutputWriter writer(served.name, function.name, body.find("id"));
  const TensorMap inputs = read_inputs(body, bytes.substr(length), function);
  const std::vector<WantedOutput> wanted = choose_outputs(body, function);

  const CallOptions options{.cancelled = request.cancellation()};
  const std::optional<Sequences::Call> call = sequence_call(parameters_of(body), served, model);
  const TensorMap outputs = call ? sequences.predict(*call, model, inputs, options) : model.predict(inputs, options);
  for (const WantedOutput& output : wanted) {
    const Tensor* tensor = outputs.find(output.feature.name);
    if (tensor == nullptr) {
      const Tensor label = tasks::best_label(*function.classes, outputs.at(function.classes->scores_output));
      writer.add(output.feature.name, label.reshaped({1}), output.is_binary);
    } else if (output.classes > 0) {
      write_classes(output, *tensor, function, writer);
    } else {
      writer.add(output.feature.name, to_response(*tensor, output.feature), output.is_binary);
    }
  }
  return std::move(writer).finish();
}

}  // namespace milrun::server::kserve
