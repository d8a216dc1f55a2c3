#include "tasks/tokenizer/components.h"

#include "core/error.h"

namespace milrun::tasks {

std::vector<JsonView> flatten_sequence(JsonView json, std::string_view list) {
  constexpr size_t kMostComponents = 100;
  std::vector<JsonView> components;
  std::vector<JsonView> waiting = {json};
  while (!waiting.empty()) {
    const JsonView component = waiting.back();
    waiting.pop_back();
    if (component.is_null()) continue;
    if (component["type"].text() == "Sequence") {
      const std::vector<JsonView> inner = component[list].elements();
      waiting.insert(waiting.end(), inner.rbegin(), inner.rend());
    } else {
      components.push_back(component);
    }
    if (components.size() > kMostComponents) fail("'{}' has over {} steps", json.key(), kMostComponents);
  }
  return components;
}

std::string read_insertion(JsonView json) {
  constexpr size_t kLongest = 64;
  if (json.text().size() > kLongest) fail("'{}' is longer than {} bytes", json.key(), kLongest);
  return std::string(json.text());
}

void check_growth(size_t original_size, size_t size) {
  // The most that Unicode's own forms do is to make 33 bytes of 3.
  if (size > 32 * original_size + 1024) fail("its steps make {} bytes of a text of {}", size, original_size);
}

std::string_view read_prepend_scheme(JsonView json) {
  if (!json["add_prefix_space"].flag_or(true)) return "never";
  const std::string_view scheme = json["prepend_scheme"].text_or("always");
  if (scheme != "always" && scheme != "first" && scheme != "never") fail("the prepend_scheme '{}' is unknown", scheme);
  return scheme;
}

}  // namespace milrun::tasks
