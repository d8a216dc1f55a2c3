#include "tasks/tokenizer/steps.h"

#include "core/error.h"

namespace milrun::tasks {

std::vector<JsonView> flatten_steps(JsonView json, std::string_view list) {
  constexpr size_t kMostSteps = 100;
  std::vector<JsonView> steps;
  std::vector<JsonView> waiting = {json};
  while (!waiting.empty()) {
    const JsonView step = waiting.back();
    waiting.pop_back();
    if (step.is_null()) continue;
    if (step["type"].text() == "Sequence") {
      const std::vector<JsonView> inner = step[list].elements();
      waiting.insert(waiting.end(), inner.rbegin(), inner.rend());
    } else {
      steps.push_back(step);
    }
    if (steps.size() > kMostSteps) fail("'{}' has over {} steps", json.key(), kMostSteps);
  }
  return steps;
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
