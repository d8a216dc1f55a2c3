#include "tasks/language/chat_format.h"

#include <algorithm>
#include <ctime>
#include <optional>
#include <vector>

#include "core/error.h"
#include "tasks/language/template_outline.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

using SystemPlace = ChatFormat::SystemPlace;

constexpr size_t kNone = std::string::npos;
constexpr std::string_view kEndOfThoughts = "</think>";

/// For the families in which all turns look alike, but for the role's name.
ChatFormat with_named_turns(const std::string& before, const std::string& after, const std::string& end_token,
                            const std::string& gap, const std::string& assistant = "assistant") {
  const auto turn = [&](const std::string& role) { return ChatFormat::Turn{before + role + after, end_token + gap}; };
  return {.system = turn("system"),
          .user = turn("user"),
          .assistant = turn(assistant),
          .reply = turn(assistant).open,
          .end_token = end_token};
}

ChatFormat chatml(const TemplateOutline& outline) {
  if (outline.writes("<|im_sep|>")) return with_named_turns("<|im_start|>", "<|im_sep|>", "<|im_end|>", "");
  ChatFormat format = with_named_turns("<|im_start|>", "\n", "<|im_end|>", "\n");
  const auto& [open, close, trims] = format.system;
  for (const std::string& text : outline.texts) {
    if (!text.starts_with(open) || !text.ends_with(close)) continue;
    format.always_has_system = true;
    format.default_system = text.substr(open.size(), text.size() - open.size() - close.size());
  }
  format.drops_thoughts = outline.has_code(".split('</think>')[-1]");
  return format;
}

/// As "05 Mar 2025", in English whatever the locale.
std::string today() {
  constexpr std::string_view kMonths = "JanFebMarAprMayJunJulAugSepOctNovDec";
  const std::time_t now = std::time(nullptr);
  std::tm date{};
  localtime_r(&now, &date);
  return fmt::format("{:02} {} {}", date.tm_mday, kMonths.substr(3 * date.tm_mon, 3), 1900 + date.tm_year);
}

ChatFormat llama3(const TemplateOutline& outline) {
  ChatFormat format = with_named_turns("<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", "");
  if (outline.writes("Today Date: ")) {
    format.always_has_system = true;
    format.system.open += fmt::format("{}Today Date: {}\n\n", outline.text_with("Cutting Knowledge Date: "),
                                      outline.has_code("strftime_now('%d %b %Y')") ? today() : "26 Jul 2024");
  }
  return format;
}

ChatFormat llama2(const std::string& bos_token, const std::string& eos_token) {
  return {.system = {"<<SYS>>\n", "\n<</SYS>>\n\n"},
          .user = {bos_token + "[INST] ", " [/INST]"},
          .assistant = {" ", " " + eos_token},
          .system_place = SystemPlace::kFirstUserTurn,
          .trims_with_system = true};
}

/// Its versions differ in their spaces, and in where the system message goes.
ChatFormat mistral(const TemplateOutline& outline, const std::string& eos_token) {
  ChatFormat format{.system = {"", "\n\n"},
                    .user = {outline.text_with("[INST]"), outline.text_with("[/INST]")},
                    .assistant = {outline.has_code(";' '+message") ? " " : "",
                                  eos_token + (outline.has_code("eos_token+' '") ? " " : "")},
                    .system_place = outline.has_code("ifloop.lastandsystem") ? SystemPlace::kLastUserTurn
                                                                             : SystemPlace::kFirstUserTurn};
  if (outline.writes("[SYSTEM_PROMPT]")) {
    format.system = {outline.text_with("[SYSTEM_PROMPT]"), outline.text_with("[/SYSTEM_PROMPT]")};
    format.system_place = SystemPlace::kOwnTurn;
  }
  return format;
}

ChatFormat gemma() {
  ChatFormat format = with_named_turns("<start_of_turn>", "\n", "<end_of_turn>", "\n", "model");
  format.system = {"", "\n\n"};
  format.system_place = SystemPlace::kFirstUserTurn;
  return format;
}

std::optional<ChatFormat> choose_family(const TemplateOutline& outline, const std::string& bos_token,
                                        const std::string& eos_token) {
  if (outline.writes("<|im_start|>") && outline.writes("<|im_end|>")) return chatml(outline);
  if (outline.writes("<|start_header_id|>") && outline.writes("<|eot_id|>")) return llama3(outline);
  if (outline.writes("<start_of_turn>")) return gemma();
  if (outline.writes("[INST]") && outline.writes("[/INST]"))
    return outline.writes("<<SYS>>") ? llama2(bos_token, eos_token) : mistral(outline, eos_token);
  if (outline.writes("<|assistant|>") && outline.writes("<|end|>")) {
    const std::string gap = outline.writes("\n") ? "\n" : "";
    return with_named_turns("<|", "|>" + gap, "<|end|>", gap);
  }
  if (outline.writes("<|user|>\n") && outline.has_code("['content']+eos_token"))
    return with_named_turns("<|", "|>\n", eos_token, "\n");
  return std::nullopt;
}

void find_trimming(const TemplateOutline& outline, ChatFormat& format) {
  constexpr std::string_view kForms[] = {"['content']|trim", ".content|trim", "content.strip()", "true)|trim"};
  format.assistant.trims = std::ranges::any_of(kForms, [&](std::string_view form) { return outline.has_code(form); });
  // Mistral's later templates trim only the answers.
  format.user.trims = format.assistant.trims && !outline.has_code("+message['content']+");
  format.system.trims = format.user.trims && format.system_place == SystemPlace::kOwnTurn;
}

/// A template that adds words of its own would be followed wrongly.
void check_all_is_known(const TemplateOutline& outline, const ChatFormat& format) {
  std::string known = "system user assistant text 26 Jul 2024 ";
  known += format.drops_thoughts ? "\n<think>\n\n</think>\n\n" : "";
  const std::vector<ChatMessage> sample = {{"system", "1"}, {"user", "2"}, {"assistant", "3"}, {"user", "4"}};
  known += format.render(sample) + format.render(std::span(sample).subspan(1));
  for (const std::string& text : outline.texts) {
    if (known.find(text) == kNone) fail("it also writes '{}'", to_valid_utf8(text.substr(0, 60)));
  }
  if (outline.has_code("last_assistant_index")) fail("it treats the last answer unlike the others");
  if (!outline.reply_is_certain) fail("it opens the answer in more than one way");
}

void check_roles(std::span<const ChatMessage> messages, size_t first) {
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

std::string enclosed(const ChatFormat::Turn& turn, std::string_view content) {
  return turn.open + std::string(turn.trims ? without_outer_spaces(content) : content) + turn.close;
}

std::string_view without_thoughts(std::string_view answer) {
  const size_t end = answer.rfind(kEndOfThoughts);
  if (end == kNone) return answer;
  return answer.substr(std::min(answer.find_first_not_of('\n', end + kEndOfThoughts.size()), answer.size()));
}

}  // namespace

ChatFormat ChatFormat::recognise(std::string_view jinja, const std::string& bos_token, const std::string& eos_token) {
  const TemplateOutline outline(to_valid_utf8(jinja));
  std::optional<ChatFormat> format = choose_family(outline, bos_token, eos_token);
  if (!format) fail("it is not of the ChatML, Llama, Mistral, Gemma, Phi or Zephyr family");
  if (outline.has_code("bos_token") && !outline.writes("<<SYS>>")) format->start = bos_token;
  if (outline.reply.starts_with(format->reply)) format->reply = outline.reply;
  find_trimming(outline, *format);
  check_all_is_known(outline, *format);
  return *format;
}

std::string ChatFormat::render(std::span<const ChatMessage> messages) const {
  const size_t first = !messages.empty() && messages[0].role == "system" ? 1 : 0;
  check_roles(messages, first);
  std::string system_text;
  if (first == 1 || always_has_system)
    system_text = enclosed(system, first == 1 ? messages[0].content : default_system);
  std::string prompt = system_place == SystemPlace::kOwnTurn ? start + system_text : start;
  for (size_t i = first; i < messages.size(); ++i) {
    const std::string& content = messages[i].content;
    if (messages[i].role == "assistant") {
      prompt += enclosed(assistant, drops_thoughts ? without_thoughts(content) : content);
      continue;
    }
    const bool takes_system = (system_place == SystemPlace::kFirstUserTurn && i == first) ||
                              (system_place == SystemPlace::kLastUserTurn && i + 1 == messages.size());
    const std::string_view own = user.trims && !trims_with_system ? without_outer_spaces(content) : content;
    prompt += enclosed(user, (takes_system ? system_text : "") + std::string(own));
  }
  return prompt + reply;
}

}  // namespace milrun::tasks
