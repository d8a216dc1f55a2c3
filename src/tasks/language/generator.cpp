#include "tasks/language/generator.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "core/error.h"
#include "core/json.h"
#include "core/place.h"
#include "tasks/hub/sidecars.h"
#include "tasks/tokenizer/lookup.h"

namespace milrun::tasks {
namespace {

std::set<TokenId> find_end_tokens(const Tokenizer& tokenizer, const std::vector<ModelFolder>& folders) {
  std::set<TokenId> ids;
  if (const std::optional<TokenId> id = tokenizer.find(tokenizer.special_token("eos_token"))) ids.insert(*id);
  for (const char* file : {"generation_config.json", "config.json"}) {
    const JsonDocument config = read_sidecar(folders, file);
    for (const JsonView id : config["eos_token_id"].as_list()) {
      if (std::in_range<TokenId>(id.integer())) ids.insert(static_cast<TokenId>(id.integer()));
    }
  }
  return ids;
}

std::int64_t find_window(const ModelInfo& info, const std::vector<ModelFolder>& folders) {
  if (const auto found = info.metadata.find("co.huggingface.exporters.sliding_window"); found != info.metadata.end())
    return std::strtoll(found->second.c_str(), nullptr, 10);
  std::int64_t window = 0;
  const JsonDocument config = read_sidecar(folders, "config.json");
  for (const JsonView value : {config["text_config"]["sliding_window"], config["sliding_window"]}) {
    if (value.kind() == JsonView::Kind::kNumber) window = value.integer();
  }
  return window;
}

/// Models pad their vocabularies, so only a large difference shows a wrong tokenizer.
void check_vocabulary(const LanguageModel& model, const Tokenizer& tokenizer) {
  if (model.vocabulary() < 0 || std::abs(model.vocabulary() - tokenizer.size()) <= 128 + model.vocabulary() / 20)
    return;
  fail_input("the model scores {} tokens, but {} has {}; name the right one with --tokenizer", model.vocabulary(),
             tokenizer.path().string(), tokenizer.size());
}

const FunctionInfo* find_function(const ModelInfo& info, const std::string& name) {
  const auto found =
      name.empty() ? info.functions.begin() : std::ranges::find(info.functions, name, &FunctionInfo::name);
  return found == info.functions.end() ? nullptr : &*found;
}

/// Returns what `use` does with the tokenizer's chat template.
template <class Use>
std::string with_chat_template(const Tokenizer& tokenizer, const Use& use) {
  if (tokenizer.chat_template().empty()) {
    fail_input("{} has no chat template; it would be in tokenizer_config.json or chat_template.jinja beside it",
               tokenizer.path().string());
  }
  std::map<std::string, std::string> tokens;
  for (const char* role :
       {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    if (const std::string_view token = tokenizer.special_token(role); !token.empty()) tokens[role] = token;
  }
  try {
    return use(ChatTemplate(tokenizer.chat_template(), std::move(tokens)));
  } catch (const Error& error) {
    const char* remedy =
        error.kind() == Error::Kind::kModel ? ". Write the turns and their special tokens into a plain prompt" : "";
    throw Error(error.kind(),
                fmt::format("the chat template of {}: {}{}", tokenizer.path().string(), error.what(), remedy));
  }
}

}  // namespace

TextGenerator TextGenerator::open(const std::string& name, const Options& options, const std::string& tokenizer,
                                  const std::string& tokenizer_class) {
  const ModelFolder place = only_model(ModelFolder(name));
  // Gigabytes of weights are fetched only once all else is known to be there.
  const ModelInfo info = inspect(place.fetch_without_weights());
  if (const FunctionInfo* function = find_function(info, options.function))
    at_place(place.name_of(), [&] { LanguageModel::check_interface(*function); });
  const auto [words, source] = locate_tokenizer({tokenizer, place, info.metadata, "", tokenizer_class});
  std::vector<ModelFolder> folders = folders_beside(place);
  folders.push_back(source);
  GenerationConfig config(folders);
  // With --tokenizer, token ids must come from that tokenizer's files, so its folder is searched first.
  if (!tokenizer.empty()) std::ranges::rotate(folders, folders.end() - 1);
  const std::int64_t window = find_window(info, folders);
  std::set<TokenId> end_tokens = find_end_tokens(words, folders);

  const Model opened(place.fetch(), options);
  const LanguageModel model = at_place(place.name_of(), [&] { return LanguageModel(opened, window); });
  check_vocabulary(model, words);
  return {model, words, std::move(end_tokens), std::move(config)};
}

Generation TextGenerator::start(Generation::Prompt prompt, const GenerateOptions& options) const {
  Decoding decoding = config_.decoding_for(options, std::ssize(prompt.ids));
  return {model_, tokenizer_, std::move(prompt), std::move(decoding)};
}

std::string TextGenerator::chat_prompt(std::span<const ChatMessage> messages) const {
  check_chat(messages);
  return with_chat_template(tokenizer_, [&](const ChatTemplate& chat) { return chat.render(messages); });
}

Generation TextGenerator::continue_text(std::string_view text, const GenerateOptions& options) const {
  // A prompt that was written out with its first special token does not get a second.
  const std::string_view bos = tokenizer_.special_token("bos_token");
  const bool has_bos = !bos.empty() && text.starts_with(bos);
  return start({tokenizer_.encode(text, !has_bos), end_tokens_}, options);
}

Generation TextGenerator::answer(std::span<const ChatMessage> messages, const GenerateOptions& options) const {
  Generation::Prompt prompt{tokenizer_.encode(chat_prompt(messages), false), end_tokens_, true};
  const std::string end = with_chat_template(tokenizer_, [](const ChatTemplate& chat) { return chat.end_of_answer(); });
  if (const std::optional<TokenId> id = tokenizer_.find(end)) prompt.end_tokens.insert(*id);
  return start(std::move(prompt), options);
}

}  // namespace milrun::tasks
