#include "tasks/text/embedder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "core/place.h"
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

}  // namespace

TextEmbedder::TextEmbedder(const TextBundle& bundle, const TextEmbedderOptions& options)
    : model_(bundle), config_(at_place(model_.name(), [&] { return SentenceConfig::read(model_.folders()); })) {
  choose_pooling(options.pooling);
  config_.normalize = options.normalize.value_or(config_.normalize);
  normalizes_last_ = options.normalize.value_or(false);
  config_.prompt = canonical_text(options.prompt.value_or(config_.prompt));
  if (config_.lower_case) model_.lower_case();
  truncates_by_default_ = model_.truncate_at(config_.max_tokens);
  if (!config_.pools_prompt && !config_.prompt.empty()) {
    const TokenIds ids = model_.encode(config_.prompt).ids;
    unpooled_tokens_ = std::ssize(ids) - (model_.tokenizer().is_special(ids.back()) ? 1 : 0);
  }
}

void TextEmbedder::choose_pooling(const std::string& given) {
  if (!given.empty() && given != "mean" && given != "cls" && given != "max" && given != "last") {
    fail_input("the pooling '{}' is unknown; expected mean, cls, max or last", given);
  }
  const Feature* own = best_output(model().function(), false);
  if (own == nullptr) {
    fail("{}: none of its outputs is an embedding; 'milrun classify' runs classifiers", model_.name());
  }
  const Feature* output = given.empty() ? own : best_output(model().function(), true);
  // BERT's pooler is a layer on the first token, which sentence-transformers never uses.
  const bool has_only_pooler = !is_per_token(*own) && mentions(own->name, {"pooler"});
  if (has_only_pooler && given == "cls") output = own;
  if (has_only_pooler && given.empty() && !config_.poolings.empty()) {
    fail(
        "{} gives only '{}', and its files ask for a pooling of the tokens' rows; convert it with those rows as an "
        "output, or choose a --pooling of cls to take that one",
        model_.name(), own->name);
  }
  if (output == nullptr) fail_input("{} gives one vector for a whole text, so there is nothing to pool", model_.name());
  output_ = output->name;
  if (!is_per_token(*output)) {
    config_.poolings.clear();
    const std::int64_t width = output->shape.empty() ? -1 : output->shape.back();
    if (width > 0 && config_.dense_width > 0 && width != config_.dense_width) {
      fail("{} gives {} values, so it lacks the dense layer of modules.json, which gives {}; convert the model with it",
           model_.name(), width, config_.dense_width);
    }
  } else if (!given.empty()) {
    config_.poolings = {find_pooling(given).value_or(Pooling::kLast)};
  } else if (!config_.unsupported.empty()) {
    fail("{}: {}; convert the model with it, or choose a --pooling to go without", model_.name(), config_.unsupported);
  } else if (config_.poolings.empty()) {
    fail(
        "{} gives a vector for each token, and no 1_Pooling/config.json says how to pool them; put the files of "
        "sentence-transformers beside it, or choose a --pooling of mean, cls, max or last",
        model_.name());
  }
}

bool TextEmbedder::reads_text(const FunctionInfo& function) {
  try {
    return TokenInputs(function.inputs).lengths().longest() > 1;
  } catch (const Error&) {
    return false;
  }
}

std::optional<FunctionInfo> TextEmbedder::text_function(const ModelFolder& bundle) {
  if (bundle.models().size() != 1) return {};
  const ModelFolder place = only_model(bundle);
  const auto has_tokenizer = [](const ModelFolder& folder) { return !tokenizer_file_in(folder).empty(); };
  if (std::ranges::none_of(folders_beside(place), has_tokenizer)) return {};
  const ModelInfo info = inspect(place.fetch_without_weights());
  const FunctionInfo& function = info.functions.at(0);
  return function.states.empty() && reads_text(function) ? std::optional(function) : std::nullopt;
}

bool TextEmbedder::fits(const ModelFolder& bundle) {
  const std::optional<FunctionInfo> function = text_function(bundle);
  return function && best_output(*function, false) != nullptr;
}

std::vector<float> TextEmbedder::pooled(const Encoding& tokens, const Cancelled& cancelled) const {
  std::int64_t begin = unpooled_tokens_;
  std::int64_t end = std::ssize(tokens.ids);
  if (begin >= end) fail_input("the text is empty");
  // The model can then skip work on the other rows.
  if (config_.poolings == std::vector{Pooling::kCls}) end = begin + 1;
  if (config_.poolings == std::vector{Pooling::kLast}) begin = end - 1;
  const std::vector<float> rows = model_.run_rows(tokens, output_, begin, end, cancelled);
  std::vector<float> values;
  for (const Pooling pooling : config_.poolings) pool(pooling, rows, rows.size() / (end - begin), begin, values);
  return values;
}

TextEmbedding TextEmbedder::embed(std::string_view text, const Cancelled& cancelled) const {
  const Encoding tokens =
      config_.prompt.empty() ? model_.encode(text) : model_.encode(config_.prompt + canonical_text(text));
  std::vector<float> values =
      config_.poolings.empty() ? model_.run(tokens, output_, cancelled) : pooled(tokens, cancelled);
  if (config_.normalize) scale_to_unit_length(values);
  if (std::ssize(values) > config_.dimensions) {
    values.resize(config_.dimensions);
    if (normalizes_last_) scale_to_unit_length(values);
  }
  return {std::move(values), std::ssize(tokens.ids),
          truncates_by_default_ && std::ssize(tokens.ids) == config_.max_tokens};
}

}  // namespace milrun::tasks
