#include "tasks/text/text_model.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "core/place.h"
#include "tasks/hub/sidecars.h"
#include "tasks/tokenizer/lookup.h"
#include "tasks/tokenizer/pattern.h"
#include "tasks/tokenizer/unicode.h"
#include "tasks/tokenizer/vocabulary.h"

namespace milrun::tasks {
namespace {

bool same_names(const std::vector<Feature>& a, const std::vector<Feature>& b) {
  return std::ranges::equal(a, b, {}, &Feature::name, &Feature::name);
}

/// The padding id. The tokenizer's is preferred, since CLIP's config.json has a wrong one.
std::optional<TokenId> padding_of(const Tokenizer& tokenizer, JsonView configured, std::int64_t vocabulary_size) {
  const auto find = [&](std::string_view token) { return token.empty() ? -1 : tokenizer.find(token).value_or(-1); };
  const std::int64_t ids[] = {find(tokenizer.special_token("pad_token")),
                              configured.kind() == JsonView::Kind::kNumber ? configured.integer() : -1, find("[PAD]"),
                              find("<pad>")};
  for (const std::int64_t id : ids) {
    if (id >= 0 && id < std::min<std::int64_t>(vocabulary_size, INT32_MAX)) return id;
  }
  return std::nullopt;
}

/// None if the configuration has no model type. In RoBERTa's family, positions start after the padding id.
std::optional<std::int32_t> first_position_of(JsonView config) {
  static constexpr std::string_view kAfterPadding[] = {"altclip_text_model",
                                                       "bridgetower_text_model",
                                                       "camembert",
                                                       "clap_text_model",
                                                       "data2vec-text",
                                                       "esm",
                                                       "ibert",
                                                       "layoutlmv3",
                                                       "lilt",
                                                       "longformer",
                                                       "luke",
                                                       "markuplm",
                                                       "roberta",
                                                       "roberta-prelayernorm",
                                                       "xlm-roberta",
                                                       "xlm-roberta-xl",
                                                       "xmod"};
  const std::string_view type = config["model_type"].text_or("");
  if (type.empty()) return std::nullopt;
  if (type == "mpnet") return 2;
  if (std::ranges::find(kAfterPadding, type) == std::end(kAfterPadding)) return 0;
  return (config["pad_token_id"].is_null() ? 1 : read_id(config["pad_token_id"])) + 1;
}

}  // namespace

std::string canonical_text(std::string_view text) {
  require_utf8(text);
  if (text.starts_with("\uFEFF")) text.remove_prefix(3);
  std::string lines = replace_all(text, literal_pattern("\r\n"), "\n");
  std::ranges::replace(lines, '\r', '\n');
  return normalize_unicode(lines, true, false);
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

/// A function of the model. It is planned when a text first needs it.
struct TextModel::Variant {
  explicit Variant(const FunctionInfo& function) : function(function.name), inputs(function.inputs) {}

  std::string function;
  TokenInputs inputs;
  std::mutex mutex;
  std::optional<Model> model;
};

TextModel::TextModel(const TextBundle& bundle) : TextModel(bundle, only_model(ModelFolder(bundle.name))) {}

TextModel::TextModel(const TextBundle& bundle, const ModelFolder& place)
    : name_(place.name_of()),
      truncate_(bundle.truncate),
      model_(bundle.loaded ? *bundle.loaded : Model(place.fetch(), bundle.options)) {
  at_place(name_, [&] { find_variants(bundle.options.function.empty()); });
  const auto [tokenizer, source] =
      locate_tokenizer({bundle.tokenizer, place, model_.info().metadata, "", bundle.tokenizer_class});
  tokenizer_ = tokenizer;
  folders_ = folders_beside(place);
  folders_.push_back(source);
  const JsonDocument file = read_sidecar(folders_, "config.json");
  // A model of several modalities keeps each one's settings apart.
  const JsonView config = file["text_config"].is_null() ? file.root() : file["text_config"];
  vocabulary_size_ = limit_of(config["vocab_size"]);
  choose_layout(bundle, config);
  // A converter may take the size of the table of positions for the longest text.
  const std::int64_t positions = limit_of(config["max_position_embeddings"]);
  if (positions != INT64_MAX && (longest_ == INT64_MAX || longest_ == positions))
    longest_ = positions - layout_.first_position;
}

void TextModel::choose_layout(const TextBundle& bundle, JsonView config) {
  if (const auto id = bundle.padding_id; id && (*id < 0 || *id >= vocabulary_size_))
    fail_input("the padding id {} is not among the tokens of {}", *id, name_);
  constexpr std::int32_t kLargestFirstPosition = 1 << 22;
  if (const auto first = bundle.first_position; first && (*first < 0 || *first > kLargestFirstPosition))
    fail_input("the first position is {}; expected from 0 to {}", *first, kLargestFirstPosition);
  const auto padding =
      bundle.padding_id ? bundle.padding_id : padding_of(*tokenizer_, config["pad_token_id"], vocabulary_size_);
  const auto first_position = bundle.first_position ? bundle.first_position : first_position_of(config);
  // RoBERTa's family pads with 1, but so do models that borrow its tokenizer and count from 0.
  if (!first_position && padding == 1 && variants_[0]->inputs.has_positions()) {
    fail(
        "{} takes positions, and no config.json has a model_type that says where they start; set --first-position to "
        "2 for RoBERTa's family and MPNet, or else to 0",
        name_);
  }
  knows_padding_ = padding.has_value();
  layout_ = {padding.value_or(0), tokenizer_->pads_left(), first_position.value_or(0)};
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

bool TextModel::truncate_at(std::int64_t tokens) {
  if (tokens >= longest_) return false;
  longest_ = tokens;
  return !std::exchange(truncate_, true);
}

Encoding TextModel::encode(std::string_view first, std::optional<std::string_view> second, bool keep_second) const {
  const TokenIds first_ids = tokenizer_->encode(canonical_text(first), false);
  const TokenIds second_ids = tokenizer_->encode(canonical_text(second.value_or("")), false);
  std::span<const TokenId> a = first_ids;
  std::span<const TokenId> b = second_ids;
  const auto with_special_tokens = [&] {
    return second ? tokenizer_->with_special_tokens(a, b) : tokenizer_->with_special_tokens(a);
  };
  Encoding encoding = with_special_tokens();
  if (encoding.ids.empty()) fail_input("the text is empty");
  require_known_ids(encoding.ids, vocabulary_size_, *tokenizer_);
  std::int64_t excess = std::ssize(encoding.ids) - longest_;
  if (excess <= 0) return encoding;
  if (!truncate_) {
    fail_input("the {} has {} tokens, and the model takes at most {}; shorten it, or allow --truncate",
               second ? "pair of texts" : "text", encoding.ids.size(), longest_);
  }
  // The longer text loses a token at a time. As in transformers, the text that was longer at first wins a tie.
  const bool first_was_longer = a.size() > b.size();
  for (; excess > 0; --excess) {
    auto& ids = keep_second || a.size() > b.size() || (a.size() == b.size() && !first_was_longer) ? a : b;
    if (ids.size() <= 1) fail_input("the model takes at most {} tokens, which leaves no room for the text", longest_);
    ids = tokenizer_->truncates_left() ? ids.subspan(1) : ids.first(ids.size() - 1);
  }
  return with_special_tokens();
}

TextModel::Variant& TextModel::smallest_for(const Encoding& tokens) const {
  return *std::ranges::min(variants_, {}, [&](const std::shared_ptr<Variant>& variant) {
    return variant->inputs.lengths().fit(tokens.ids.size()).value_or(INT64_MAX);
  });
}

std::int64_t TextModel::padded_length(const Encoding& tokens) const {
  return smallest_for(tokens).inputs.lengths().fit(tokens.ids.size()).value_or(tokens.ids.size());
}

Tensor TextModel::predict(const Encoding& tokens, const RowLayout& layout, const std::string& output,
                          CallOptions options) const {
  Variant& variant = smallest_for(tokens);
  const std::int64_t length = padded_length(tokens);
  if (length > std::ssize(tokens.ids) && !knows_padding_ && !variant.inputs.has_mask()) {
    fail("{} takes no mask, so its result depends on the padding, and no file names that token; set --pad-id", name_);
  }
  {
    const std::scoped_lock lock(variant.mutex);
    if (!variant.model) variant.model = model_.with_function(variant.function);
  }
  for (const Feature& other : model_.function().outputs) {
    if (other.name != output) options.unread.push_back({other.name});
  }
  return variant.model->predict(variant.inputs.make(tokens, length, layout), options).at(output);
}

std::vector<float> TextModel::run(const Encoding& tokens, const std::string& output, const Cancelled& cancelled) const {
  const Tensor tensor = predict(tokens, layout_, output, {.cancelled = cancelled});
  return finite_values(tensor, output, 0, tensor.size() / smallest_for(tokens).inputs.rows());
}

std::vector<float> TextModel::run_rows(const Encoding& tokens, const std::string& output, std::int64_t begin,
                                       std::int64_t end, const Cancelled& cancelled) const {
  // Masked padding on the right leaves the rows as they are without any, whichever side the tokenizer prefers.
  RowLayout layout = layout_;
  if (smallest_for(tokens).inputs.has_mask()) layout.pads_left = false;
  const std::int64_t length = padded_length(tokens);
  if (layout.pads_left) {
    begin += length - std::ssize(tokens.ids);
    end += length - std::ssize(tokens.ids);
  }
  const Tensor tensor =
      predict(tokens, layout, output, {.cancelled = cancelled, .unread = {{output, 1, 0, begin}, {output, 1, end}}});
  const std::vector<std::int64_t>& shape = tensor.shape();
  if (shape.size() != 3 || shape[0] == 0 || shape[1] != length) {
    fail("{}: the output '{}' does not have a row for each token", name_, output);
  }
  return finite_values(tensor, output, begin * shape[2], end * shape[2]);
}

}  // namespace milrun::tasks
