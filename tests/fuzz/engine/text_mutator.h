// Changes MIL and JSON so that they still parse, with the words and phrases that the seeds have in like places.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "fuzz/engine/random.h"
#include "fuzz/engine/tokens.h"

namespace milrun::fuzz {

class TextMutator {
 public:
  void learn(std::string_view text);

  std::string mutate(std::string_view text, Random& random) const;
  /// A whole op of some seed, without its semicolon. Empty if they have none.
  std::string any_statement(Random& random) const { return recall(";", random); }

 private:
  void remember(const std::string& place, std::string_view phrase);
  std::string recall(const std::string& place, Random& random) const;

  /// Empty if that kind of change does not suit the token.
  std::string change_at(const Tokens& tokens, int at, size_t kind, Random& random) const;
  std::string change_list(const Tokens& tokens, int item, Random& random) const;

  std::unordered_map<std::string, std::vector<std::string>> phrases_;  ///< By their place.
};

}  // namespace milrun::fuzz
