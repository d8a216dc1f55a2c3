// milrun embed
#include <fmt/ranges.h>

#include <memory>
#include <string>
#include <vector>

#include "cli/grammar.h"
#include "cli/text_commands.h"
#include "tasks/text/embedder.h"

namespace milrun::cli {
namespace {

struct EmbedArguments : TextArguments {
  tasks::TextEmbedderOptions options;
};

void embed_texts(const EmbedArguments& arguments) {
  const RowBatch batch(arguments.batch, {"text|sentence|input"});
  const tasks::TextEmbedder embedder(arguments.bundle, arguments.options);
  batch.run([&](const std::vector<std::string>& texts) {
    const tasks::TextEmbedding embedding = embedder.embed(texts[0]);
    return RowResult{fmt::format("{}", fmt::join(embedding.values, " ")),
                     {{"tokens", embedding.tokens}, {"embedding", embedding.values}}};
  });
}

}  // namespace

void add_embed(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("embed", "Turn each text into a vector");
  const auto arguments = std::make_shared<EmbedArguments>();
  add_model_and_items(command, *arguments, "TEXT", "Default: the lines of stdin");
  command
      .add_option("--pooling", arguments->options.pooling, "mean, cls, max or last (default: the model's own, or mean)")
      ->check(CLI::IsMember({"mean", "cls", "max", "last"}).description(""))
      ->type_name("KIND");
  command.add_flag_callback(
      "--no-normalize", [arguments] { arguments->options.normalize = false; }, "Do not scale to a length of 1");
  command.add_option("--function", arguments->bundle.options.function, "Default: the smallest that fits each text")
      ->type_name("NAME");
  add_text_options(command, *arguments);
  command.callback([arguments] { embed_texts(*arguments); });
}

}  // namespace milrun::cli
