#include "tasks/text/text_model.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "core/error.h"
#include "core/place.h"
#include "tasks/tokenizer/lookup.h"
#include "tasks/tokenizer/pattern.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

bool same_names(const std::vector<Feature>& a, const std::vector<Feature>& b) {
  return std::ranges::equal(a, b, {}, &Feature::name, &Feature::name);
}

TokenId padding_of(const Tokenizer& tokenizer, JsonView config) {
  if (const auto id = tokenizer.find(tokenizer.special_token("pad_token"))) return *id;
  if (config["pad_token_id"].kind() == JsonView::Kind::kNumber)
    return std::clamp<std::int64_t>(config["pad_token_id"].integer(), 0, INT32_MAX);
  return tokenizer.find("[PAD]").value_or(tokenizer.find("<pad>").value_or(0));
}

/// Configurations write -1 for no limit.
std::int64_t limit_of(JsonView json) { return json.integer_or(0) > 0 ? json.integer() : INT64_MAX; }

}  // namespace

std::string canonical_text(std::string_view text) {
  require_utf8(text);
  if (text.starts_with("\uFEFF")) text.remove_prefix(3);
  std::string lines = replace_all(text, literal_pattern("\r\n"), "\n");
  std::ranges::replace(lines, '\r', '\n');
  return normalize_unicode(lines, true, false);
}

ModelFolder only_model(const ModelFolder& folder) {
  const std::string path = folder.only_model();
  return path.empty() ? folder : ModelFolder(folder.name_of(path));
}

void require_known_ids(const TokenIds& ids, std::int64_t vocabulary_size, const Tokenizer& tokenizer) {
  if (ids.empty() || std::ranges::max(ids) < vocabulary_size) return;
  fail_input("{} gives the id {}, but the model has only {} tokens; it needs its own tokenizer",
             tokenizer.path().string(), std::ranges::max(ids), vocabulary_size);
}

std::vector<float> finite_values(const Tensor& tensor, std::string_view name, std::int64_t begin, std::int64_t end) {
  const size_t element_size = tensor.size() == 0 ? 0 : tensor.size_bytes() / tensor.size();
  const void* start = static_cast<const char*>(tensor.data()) + begin * element_size;
  std::vector<float> values = Tensor::borrow(tensor.dtype(), {end - begin}, start).to_floats();
  if (values.empty()) fail("the output '{}' is empty", name);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    fail("the output '{}' holds NaN or infinity; 'milrun check' finds the op that made it", name);
  }
  return values;
}

/// Planned when a text first needs it.
struct TextModel::Variant {
  explicit Variant(const FunctionInfo& function) : function(function.name), inputs(function.inputs) {}

  std::string function;
  TokenInputs inputs;
  std::mutex mutex;
  std::optional<Model> model;
};

TextModel::TextModel(const TextBundle& bundle) : TextModel(bundle, only_model(ModelFolder(bundle.name))) {}

TextModel::TextModel(const TextBundle& bundle, const ModelFolder& place)
    : name_(place.name_of()), truncate_(bundle.truncate), model_(place.fetch(), bundle.options) {
  at_place(name_, [&] { find_variants(bundle.options.function.empty()); });
  const auto [tokenizer, source] = locate_tokenizer({bundle.tokenizer, place, model_.info().metadata});
  tokenizer_ = tokenizer;
  folders_ = folders_beside(place);
  folders_.push_back(source);
  const JsonDocument config = configuration("config.json");
  padding_ = padding_of(tokenizer, config.root());
  vocabulary_size_ = limit_of(config["vocab_size"]);
  if (longest_ == INT64_MAX) longest_ = limit_of(config["max_position_embeddings"]);
}

void TextModel::find_variants(bool all_functions) {
  const FunctionInfo& main = model_.function();
  if (!main.states.empty()) fail("it keeps a state; 'milrun generate' runs language models");
  variants_.push_back(std::make_shared<Variant>(main));
  variants_[0]->model = model_;
  for (const FunctionInfo& other : model_.info().functions) {
    const bool alike = same_names(other.inputs, main.inputs) && same_names(other.outputs, main.outputs);
    if (all_functions && alike && other.name != main.name) variants_.push_back(std::make_shared<Variant>(other));
  }
  for (const auto& variant : variants_) longest_ = std::max(longest_, variant->inputs.lengths().longest());
}

JsonDocument TextModel::configuration(const std::string& file) const {
  for (const ModelFolder& folder : folders_) {
    if (folder.has(file)) return JsonDocument::read(folder.fetch(file), folder.name_of(file));
  }
  return {};
}

Encoding TextModel::encode(std::string_view first, std::optional<std::string_view> second, bool keep_second) const {
  TokenIds a = tokenizer_->encode(canonical_text(first), false);
  TokenIds b = tokenizer_->encode(canonical_text(second.value_or("")), false);
  const auto frame = [&] { return second ? tokenizer_->frame(a, b) : tokenizer_->frame(a); };
  Encoding encoding = frame();
  if (encoding.ids.empty()) fail_input("the text is empty");
  require_known_ids(encoding.ids, vocabulary_size_, *tokenizer_);
  std::int64_t excess = std::ssize(encoding.ids) - longest_;
  if (excess <= 0) return encoding;
  if (!truncate_) {
    fail_input("the {} has {} tokens, and the model takes at most {}; shorten it, or allow --truncate",
               second ? "pair of texts" : "text", encoding.ids.size(), longest_);
  }
  // As in transformers, of two long texts the one that was longer keeps the odd token.
  const bool first_was_longer = a.size() > b.size();
  for (; excess > 0; --excess) {
    TokenIds& ids = keep_second || a.size() > b.size() || (a.size() == b.size() && !first_was_longer) ? a : b;
    if (ids.size() <= 1) fail_input("the model takes at most {} tokens, which leaves no room for the text", longest_);
    ids.pop_back();
  }
  return frame();
}

TextModel::Variant& TextModel::smallest_for(const Encoding& tokens) const {
  return *std::ranges::min(variants_, {}, [&](const std::shared_ptr<Variant>& variant) {
    return variant->inputs.lengths().fit(tokens.ids.size()).value_or(INT64_MAX);
  });
}

Tensor TextModel::predict(const Encoding& tokens, const std::string& output, CallOptions options) const {
  Variant& variant = smallest_for(tokens);
  {
    const std::scoped_lock lock(variant.mutex);
    if (!variant.model) variant.model = model_.with_function(variant.function);
  }
  for (const Feature& other : model_.function().outputs) {
    if (other.name != output) options.unread.push_back({other.name});
  }
  const std::int64_t length = variant.inputs.lengths().fit(tokens.ids.size()).value_or(tokens.ids.size());
  return variant.model->predict(variant.inputs.make(tokens, length, padding_), options).at(output);
}

std::vector<float> TextModel::run(const Encoding& tokens, const std::string& output, const Cancelled& cancelled) const {
  const Tensor tensor = predict(tokens, output, {.cancelled = cancelled});
  return finite_values(tensor, output, 0, tensor.size() / smallest_for(tokens).inputs.rows());
}

std::vector<float> TextModel::run_rows(const Encoding& tokens, const std::string& output, std::int64_t begin,
                                       std::int64_t end, const Cancelled& cancelled) const {
  const Tensor tensor =
      predict(tokens, output, {.cancelled = cancelled, .unread = {{output, 1, 0, begin}, {output, 1, end}}});
  const std::vector<std::int64_t>& shape = tensor.shape();
  const std::optional<std::int64_t> length = smallest_for(tokens).inputs.lengths().fit(tokens.ids.size());
  if (shape.size() != 3 || shape[0] == 0 || shape[1] != length) {
    fail("{}: the output '{}' does not have a row for each token", name_, output);
  }
  return finite_values(tensor, output, begin * shape[2], end * shape[2]);
}

}  // namespace milrun::tasks
