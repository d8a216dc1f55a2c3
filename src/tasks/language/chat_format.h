// From messages to a prompt, for the common families of chat templates.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace milrun::tasks {

struct ChatMessage {
  std::string role;  ///< "system", "user" or "assistant".
  std::string content;
};

struct ChatFormat {
  struct Turn {
    std::string open;
    std::string close;
    bool trims = false;
  };
  enum class SystemPlace : std::uint8_t { kOwnTurn, kFirstUserTurn, kLastUserTurn };

  std::string start;
  Turn system;
  Turn user;
  Turn assistant;
  std::string reply;      ///< What makes the model answer.
  std::string end_token;  ///< With which it ends its answer.
  SystemPlace system_place = SystemPlace::kOwnTurn;
  bool trims_with_system = false;  ///< The user's text is trimmed after the system's is put before it.
  bool always_has_system = false;
  std::string default_system;
  bool drops_thoughts = false;  ///< From earlier answers, all up to "</think>".

  /// Tells the family by its markers. Throws if there is none, or if the template writes text that its family does not.
  static ChatFormat recognise(std::string_view jinja, const std::string& bos_token, const std::string& eos_token);

  /// The messages are an optional system message, and then turns that start and end with the user's.
  std::string render(std::span<const ChatMessage> messages) const;
};

}  // namespace milrun::tasks
