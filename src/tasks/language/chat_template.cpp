#include "tasks/language/chat_template.h"

#include <utility>
#include <vector>

#include "core/error.h"
#include "tasks/jinja/render.h"
#include "tasks/jinja/strings.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

using jinja::Value;

/// A message's text that no template writes by itself, so that it can be found in the template's output.
constexpr std::string_view kProbe = "7413096285";

bool has_system_message(std::span<const ChatMessage> messages) {
  return !messages.empty() && messages[0].role == "system";
}

}  // namespace

ChatTemplate::ChatTemplate(std::string_view source, std::map<std::string, std::string> special_tokens)
    : tree_(std::make_shared<const jinja::Tree>(jinja::parse(source))), special_tokens_(std::move(special_tokens)) {}

std::string ChatTemplate::render(std::span<const ChatMessage> messages) const {
  std::string prompt = run(messages, true);
  if (has_system_message(messages) && !messages[0].content.empty()) {
    std::vector<ChatMessage> probe(messages.begin(), messages.end());
    probe[0].content = kProbe;
    if (run(probe, true).find(kProbe) == std::string::npos)
      fail_input("it would leave out the system message; put that text into the user's message");
  }
  return prompt;
}

std::string ChatTemplate::end_of_answer() const {
  std::string text;
  try {
    text = run(std::vector<ChatMessage>{{"user", "Hello"}, {"assistant", std::string(kProbe)}}, false);
  } catch (const Error&) {
    return "";  // A template may insist that the user speaks last.
  }
  const size_t answer = text.find(kProbe);
  if (answer == std::string::npos) return "";
  const std::string_view rest = jinja::strip_start(std::string_view(text).substr(answer + kProbe.size()));
  return rest.starts_with('<') ? std::string(rest.substr(0, rest.find('>') + 1)) : "";
}

std::string ChatTemplate::run(std::span<const ChatMessage> messages, bool opens_answer) const {
  jinja::Heap heap;
  jinja::Values chat;
  for (const auto& [role, content] : messages) {
    chat.push_back(heap.list({Value::view("role"), Value::view(role), Value::view("content"), Value::view(content)},
                             Value::Kind::kDict));
  }
  const Value variables = heap.list({}, Value::Kind::kDict);
  const auto define = [&](std::string_view name, const Value& value) { heap.set(variables, Value::view(name), value); };
  for (const auto& [role, token] : special_tokens_) define(role, Value::view(token));
  define("messages", heap.list(std::move(chat)));
  define("add_generation_prompt", Value::boolean(opens_answer));
  define("tools", Value::none());
  define("documents", Value::none());
  return jinja::render(*tree_, variables, heap);
}

void check_chat(std::span<const ChatMessage> messages) {
  for (const ChatMessage& message : messages) require_utf8(message.content);
  const size_t first = has_system_message(messages) ? 1 : 0;
  for (size_t i = first; i < messages.size(); ++i) {
    const char* expected = (i - first) % 2 == 0 ? "user" : "assistant";
    if (messages[i].role != expected) {
      fail_input(
          "message {} has the role '{}', not '{}'; after any system message, the user and the assistant take "
          "turns",
          i + 1, messages[i].role, expected);
    }
  }
  if ((messages.size() - first) % 2 == 0) fail_input("a chat must end with a message of the user");
}

}  // namespace milrun::tasks
