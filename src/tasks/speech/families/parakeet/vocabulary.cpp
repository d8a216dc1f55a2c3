#include "tasks/speech/families/parakeet/vocabulary.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>

#include "core/error.h"
#include "core/json.h"
#include "core/place.h"

namespace milrun::tasks::parakeet {
namespace {

template <class Number>
std::optional<Number> to_number(std::string_view text, int base) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

std::filesystem::path locate(const SpeechBundle& bundle) {
  if (bundle.tokenizer.ends_with(".json")) return ModelFolder(bundle.tokenizer).fetch();
  const ModelFolder folder = bundle.tokenizer.empty() ? bundle.folder : ModelFolder(bundle.tokenizer);
  for (const char* name : {"parakeet_vocab.json", "parakeet_v3_vocab.json", "vocab.json"}) {
    if (folder.has(name)) return folder.fetch(name);
  }
  fail("{} has no parakeet_vocab.json; give the model's own with --tokenizer", folder.name_of());
}

/// A list of pieces, or an object from each id to its piece.
std::vector<std::string_view> read_pieces(const JsonView& root) {
  const bool is_list = root.kind() == JsonView::Kind::kArray;
  const std::vector<JsonView> entries = is_list ? root.elements() : root.members();
  std::vector<std::string_view> pieces(entries.size());
  std::vector<bool> is_set(entries.size());
  for (std::size_t index = 0; index < entries.size(); ++index) {
    const std::optional<std::size_t> id = is_list ? index : to_number<std::size_t>(entries[index].key(), 10);
    if (!id || *id >= pieces.size() || is_set[*id]) {
      fail("has the key '{}', but a Parakeet vocabulary has each id from 0 up once, with its piece",
           entries[index].key());
    }
    pieces[*id] = entries[index].text();
    is_set[*id] = true;
  }
  return pieces;
}

std::size_t find_blank(const std::vector<std::string_view>& pieces) {
  const auto named = std::ranges::find_if(pieces, [](auto piece) { return piece == "<blank>" || piece == "<blk>"; });
  if (named != pieces.end()) return named - pieces.begin();
  // The published models have 1024 or 8192 pieces. A list may go on over the joint's last few logits, which are the
  // blank and the durations.
  const std::size_t extra = pieces.size() % 1024;
  return pieces.size() > 1024 && extra < 8 ? pieces.size() - extra : pieces.size();
}

std::string text_of(std::string_view piece) {
  if (piece.size() == 6 && piece.starts_with("<0x") && piece.ends_with('>')) {
    if (const auto byte = to_number<unsigned char>(piece.substr(3, 2), 16)) return {static_cast<char>(*byte)};
  }
  if (piece.size() > 2 && piece.starts_with('<') && piece.ends_with('>')) return {};
  constexpr std::string_view kSpace = "\u2581";
  std::string text(piece);
  for (std::size_t at = 0; (at = text.find(kSpace, at)) != std::string::npos;) text.replace(at, kSpace.size(), 1, ' ');
  return text;
}

}  // namespace

Vocabulary::Vocabulary(const SpeechBundle& bundle) : path(locate(bundle)) {
  const JsonDocument document = JsonDocument::read(path);
  at_place(path.string(), [&] {
    const std::vector<std::string_view> pieces = read_pieces(document.root());
    texts.resize(find_blank(pieces));
    if (texts.empty()) fail("has no pieces");
    std::transform(pieces.begin(), pieces.begin() + blank(), texts.begin(), text_of);
  });
}

}  // namespace milrun::tasks::parakeet
