#include "tasks/text/embedder.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "core/error.h"
#include "tasks/tokenizer/lookup.h"

namespace milrun::tasks {
namespace {

bool is_per_token(const Feature& output) { return output.shape.size() == 3 && output.shape[1] != 1; }

/// Lower is better, and negative is of no use. BERT's pooler_output comes last: it was not trained to be compared.
int rank_of(const Feature& output, bool wants_tokens) {
  const bool holds_floats = output.dtype == DType::kFp16 || output.dtype == DType::kFp32;
  if (!holds_floats || output.shape.size() > 3 || mentions(output.name, {"logit", "prob", "score"})) return -1;
  if (is_per_token(output)) return mentions(output.name, {"last", "token"}) ? 1 : 2;
  if (wants_tokens) return -1;
  return mentions(output.name, {"embed"}) ? 0 : 3;
}

const Feature* best_output(const FunctionInfo& function, bool wants_tokens) {
  const Feature* best = nullptr;
  for (const Feature& output : function.outputs) {
    const int rank = function.classes ? -1 : rank_of(output, wants_tokens);
    if (rank >= 0 && (best == nullptr || rank < rank_of(*best, wants_tokens))) best = &output;
  }
  return best;
}

std::vector<float> pool(const std::vector<float>& rows, size_t count, bool take_largest) {
  const size_t width = rows.size() / count;
  std::vector<double> pooled(rows.begin(), rows.begin() + width);
  for (size_t row = 1; row < count; ++row) {
    for (size_t i = 0; i < width; ++i) {
      const double value = rows[row * width + i];
      pooled[i] = take_largest ? std::max(pooled[i], value) : pooled[i] + value;
    }
  }
  std::vector<float> values(width);
  for (size_t i = 0; i < width; ++i) values[i] = take_largest ? pooled[i] : pooled[i] / count;
  return values;
}

void scale_to_unit_length(std::vector<float>& values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  if (squares == 0) return;
  for (float& value : values) value /= std::sqrt(squares);
}

}  // namespace

TextEmbedder::TextEmbedder(const TextBundle& bundle, TextEmbedderOptions options)
    : model_(bundle), options_(std::move(options)) {
  std::string& pooling = options_.pooling;
  if (!pooling.empty() && pooling != "mean" && pooling != "cls" && pooling != "max" && pooling != "last") {
    fail_input("the pooling '{}' is unknown; expected mean, cls, max or last", pooling);
  }
  if (best_output(model().function(), false) == nullptr) {
    fail("{}: none of its outputs is an embedding; 'milrun classify' runs classifiers", model_.name());
  }
  const Feature* output = best_output(model().function(), !pooling.empty());
  if (output == nullptr) fail_input("{} gives one vector for a whole text, so there is nothing to pool", model_.name());
  output_ = output->name;
  if (is_per_token(*output) && pooling.empty()) pooling = configured_pooling();
}

std::string TextEmbedder::configured_pooling() const {
  const JsonDocument modules = model_.configuration("modules.json");
  for (const JsonView& module : modules.root().elements()) {
    if (!module["type"].text_or("").ends_with(".Dense")) continue;
    fail(
        "{}: modules.json lists a dense layer after the pooling, which the model lacks; convert that too, or choose a "
        "--pooling to go without",
        model_.name());
  }
  static const std::map<std::string_view, std::string> kModes = {{"pooling_mode_mean_tokens", "mean"},
                                                                 {"pooling_mode_cls_token", "cls"},
                                                                 {"pooling_mode_max_tokens", "max"},
                                                                 {"pooling_mode_lasttoken", "last"}};
  const JsonDocument config = model_.configuration("1_Pooling/config.json");
  std::string chosen;
  for (const JsonView& mode : config.root().members()) {
    if (!mode.key().starts_with("pooling_mode") || (mode.kind() == JsonView::Kind::kBool && !mode.flag_or(false)))
      continue;
    if (!chosen.empty() || !kModes.contains(mode.key())) {
      fail("{}: the pooling of 1_Pooling/config.json is not supported; choose a --pooling", model_.name());
    }
    chosen = kModes.at(mode.key());
  }
  return chosen.empty() ? "mean" : chosen;
}

bool TextEmbedder::reads_text(const FunctionInfo& function) {
  try {
    return TokenInputs(function.inputs).lengths().longest() > 1;
  } catch (const Error&) {
    return false;
  }
}

bool TextEmbedder::fits(const ModelFolder& bundle) {
  if (bundle.models().size() != 1) return false;
  const ModelFolder place = only_model(bundle);
  const auto has_tokenizer = [](const ModelFolder& folder) { return !tokenizer_file_in(folder).empty(); };
  if (std::ranges::none_of(folders_beside(place), has_tokenizer)) return false;
  const ModelInfo info = inspect(place.fetch_without_weights());
  const FunctionInfo& function = info.functions.at(0);
  return function.states.empty() && reads_text(function) && best_output(function, false) != nullptr;
}

TextEmbedding TextEmbedder::embed(std::string_view text, const Cancelled& cancelled) const {
  const Encoding tokens = model_.encode(text);
  TextEmbedding embedding = {.tokens = std::ssize(tokens.ids)};
  if (options_.pooling.empty()) {
    embedding.values = model_.run(tokens, output_, cancelled);
  } else {
    const std::int64_t begin = options_.pooling == "last" ? embedding.tokens - 1 : 0;
    const std::int64_t end = options_.pooling == "cls" ? 1 : embedding.tokens;
    embedding.values =
        pool(model_.run_rows(tokens, output_, begin, end, cancelled), end - begin, options_.pooling == "max");
  }
  if (options_.normalize) scale_to_unit_length(embedding.values);
  return embedding;
}

}  // namespace milrun::tasks
