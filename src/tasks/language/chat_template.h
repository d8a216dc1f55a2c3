// From messages to a prompt, as transformers makes it.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "tasks/jinja/syntax.h"

namespace milrun::tasks {

struct ChatMessage {
  std::string role;  ///< "system", "user" or "assistant".
  std::string content;
};

class ChatTemplate {
 public:
  /// `special_tokens` are by their roles, such as "bos_token".
  ChatTemplate(std::string_view source, std::map<std::string, std::string> special_tokens);

  /// Throws if the template would leave out a system message.
  std::string render(std::span<const ChatMessage> messages) const;

  /// The tag that it puts after an answer, such as "<|im_end|>", or "".
  std::string end_of_answer() const;

 private:
  std::string run(std::span<const ChatMessage> messages, bool opens_answer) const;

  std::shared_ptr<const jinja::Tree> tree_;
  std::map<std::string, std::string> special_tokens_;
};

/// Throws unless they are valid UTF-8: an optional system message, and then turns that start and end with the user's.
void check_chat(std::span<const ChatMessage> messages);

}  // namespace milrun::tasks
