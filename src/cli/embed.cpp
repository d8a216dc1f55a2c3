// milrun embed
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "cli/grammar.h"
#include "cli/print.h"
#include "cli/text_commands.h"
#include "core/error.h"
#include "tasks/audio/embedder.h"
#include "tasks/audio/extensions.h"
#include "tasks/text/embedder.h"

namespace milrun::cli {
namespace {

struct EmbedArguments : TextArguments {
  tasks::TextEmbedderOptions options;
  std::string front_end;
};

/// A model of text takes token ids. One that takes only integers is left to the text embedder, to say what it lacks.
bool takes_audio(const tasks::TextBundle& bundle) {
  const tasks::ModelFolder folder(bundle.name);
  const FunctionInfo function = milrun::inspect(folder.fetch_without_weights(folder.only_model())).functions.at(0);
  return !tasks::TextEmbedder::reads_text(function) &&
         std::ranges::any_of(function.inputs, [](const Feature& input) { return input.dtype != DType::kInt32; });
}

void embed_recordings(const EmbedArguments& arguments) {
  const tasks::TextBundle& bundle = arguments.bundle;
  if (!bundle.tokenizer.empty() || bundle.truncate) {
    fail_input("{} takes no token ids, and --tokenizer and --truncate are for text", bundle.name);
  }
  if (!bundle.tokenizer_class.empty() || bundle.padding_id || bundle.first_position || arguments.options.prompt) {
    fail_input("{} takes no token ids, and --tokenizer-class, --pad-id, --first-position and --prompt are for text",
               bundle.name);
  }
  const tasks::AudioEmbedder embedder(
      bundle.name, bundle.options,
      {arguments.front_end, arguments.options.pooling, arguments.options.normalize.value_or(true)});
  RowBatch::of_files(arguments.batch, tasks::audio_extensions()).run([&](const std::vector<std::string>& paths) {
    tasks::AudioSource audio = tasks::AudioSource::from_file(paths[0]);
    const tasks::AudioEmbedding embedding = embedder.embed(audio);
    return RowResult{fmt::format("{}", fmt::join(embedding.values, " ")),
                     {{"duration", static_cast<float>(embedding.duration)}, {"embedding", embedding.values}}};
  });
}

void embed_texts(const EmbedArguments& arguments) {
  const RowBatch batch(arguments.batch, {"text|sentence|input"});
  const tasks::TextEmbedder embedder(arguments.bundle, arguments.options);
  std::atomic_flag has_noted;
  batch.run([&](const std::vector<std::string>& texts) {
    const tasks::TextEmbedding embedding = embedder.embed(texts[0]);
    if (embedding.reached_limit && !has_noted.test_and_set()) {
      print_message(
          "note",
          fmt::format(
              "texts are cut to {} tokens, the limit in the model's files of sentence-transformers; --json shows which",
              embedding.tokens));
    }
    return RowResult{fmt::format("{}", fmt::join(embedding.values, " ")),
                     {{"tokens", embedding.tokens}, {"embedding", embedding.values}}};
  });
}

}  // namespace

void add_embed(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("embed", "Turn each text or recording into a vector");
  const auto arguments = std::make_shared<EmbedArguments>();
  add_model_and_items(command, *arguments, "ITEM", "Texts (default: the lines of stdin), or audio files and folders");
  command
      .add_option("--pooling", arguments->options.pooling,
                  "mean, cls, max or last, if the model and its files do not say")
      ->check(CLI::IsMember({"mean", "cls", "max", "last"}).description(""))
      ->type_name("KIND");
  CLI::Option* normalize = command.add_flag_callback(
      "--normalize", [arguments] { arguments->options.normalize = true; },
      "Scale to a length of 1 (default: unless the model's modules.json does not)");
  command
      .add_flag_callback(
          "--no-normalize", [arguments] { arguments->options.normalize = false; }, "Do not scale to a length of 1")
      ->excludes(normalize);
  command
      .add_option_function<std::string>(
          "--prompt", [arguments](const std::string& prompt) { arguments->options.prompt = prompt; },
          "Put this before each text (default: the model's default prompt)")
      ->type_name("TEXT");
  not_empty(command.add_option("--front-end", arguments->front_end,
                               "For audio: kaldi, whisper, parakeet or samples, with any ',KEY=VALUE' (default: as "
                               "preprocessor_config.json says)"))
      ->type_name("SPEC");
  add_encoder_options(command, arguments->bundle);
  add_text_options(command, *arguments);
  command.callback([arguments] {
    if (!arguments->front_end.empty() || takes_audio(arguments->bundle)) return embed_recordings(*arguments);
    embed_texts(*arguments);
  });
}

}  // namespace milrun::cli
