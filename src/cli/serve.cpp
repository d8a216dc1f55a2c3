// milrun serve
#include "cli/serve.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <memory>
#include <utility>

#include "cli/print.h"
#include "core/error.h"
#include "core/thread_pool.h"
#include "server/server.h"

namespace milrun::cli {
namespace {

constexpr const char* kKeyVariable = "MILRUN_API_KEY";

/// An option that was given as NAME=VALUE, for one of the models.
struct ModelOption {
  std::string flag;
  std::string model;
  std::function<void(server::ModelSource&)> apply;
};

struct ServeArguments {
  std::vector<std::string> models;
  std::vector<ModelOption> model_options;
  server::Settings settings;
};

/// Such a name needs no escaping in a URL, in JSON or in a metric's label.
bool is_plain_name(std::string_view name) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '.' || c == '_' || c == '-'; };
  return !name.empty() && name[0] != '.' && std::ranges::all_of(name, is_plain);
}

std::pair<std::string, std::string> split_name(const std::string& argument, std::string_view value) {
  const size_t equals = argument.find('=');
  const std::string name = argument.substr(0, equals);
  if (equals == std::string::npos || (equals + 1 == argument.size() && value != "TEXT") || !is_plain_name(name)) {
    throw CLI::ValidationError(fmt::format(
        "'{}' is not of the form NAME={}, with a NAME of letters, digits, '.', '_' and '-'", argument, value));
  }
  return {name, argument.substr(equals + 1)};
}

std::vector<server::ModelSource> sources_of(const ServeArguments& arguments) {
  std::vector<server::ModelSource> sources;
  const auto find = [&](const std::string& name) {
    return std::ranges::find(sources, name, &server::ModelSource::name);
  };
  for (const std::string& argument : arguments.models) {
    const auto [name, model] = split_name(argument, "MODEL");
    if (find(name) != sources.end()) throw CLI::ValidationError(fmt::format("two models are named '{}'", name));
    sources.push_back({name, model});
  }
  for (const auto& [flag, name, apply] : arguments.model_options) {
    if (find(name) == sources.end())
      throw CLI::ValidationError(fmt::format("{} names '{}', which is not served", flag, name));
    apply(*find(name));
  }
  return sources;
}

template <class Value, class Field>
void add_model_option(CLI::App& command, ServeArguments& arguments, const std::string& flag,
                      Field server::ModelSource::* field, const std::string& kind, const std::string& help) {
  const auto add = [=, &arguments](const std::vector<std::string>& given) {
    for (const std::string& argument : given) {
      const auto [name, text] = split_name(argument, kind);
      Value value{};
      if (!CLI::detail::lexical_cast(text, value))
        throw CLI::ValidationError(fmt::format("{}: '{}' is not a number", flag, text));
      arguments.model_options.push_back({flag, name, [=](server::ModelSource& source) { source.*field = value; }});
    }
  };
  command.add_option_function<std::vector<std::string>>(flag, add, help)
      ->allow_extra_args(false)
      ->type_name("NAME=" + kind);
}

void add_embedding_options(CLI::App& command, ServeArguments& arguments) {
  using Source = server::ModelSource;
  add_model_option<std::string>(command, arguments, "--tokenizer", &Source::tokenizer, "PATH",
                                "That of one model, if it is not beside it");
  add_model_option<std::string>(command, arguments, "--tokenizer-class", &Source::tokenizer_class, "CLASS",
                                "As for embed");
  add_model_option<std::string>(command, arguments, "--pooling", &Source::pooling, "KIND", "As for embed");
  add_model_option<std::string>(command, arguments, "--prompt", &Source::prompt, "TEXT", "As for embed");
  add_model_option<std::int32_t>(command, arguments, "--pad-id", &Source::padding_id, "N", "As for embed");
  add_model_option<std::int32_t>(command, arguments, "--first-position", &Source::first_position, "N", "As for embed");
  command.add_flag("--normalize", arguments.settings.normalize, "Scale every embedding to a length of 1");
  command.add_flag("--truncate", arguments.settings.truncate,
                   "Cut a text that is too long to embed, rather than refuse it");
}

void add_seconds(CLI::App& command, const std::string& name, server::Seconds& seconds, const std::string& help) {
  const auto set = [name, &seconds](double value) {
    if (!(value > 0) || std::isinf(value)) throw CLI::ValidationError(name + " must be above 0");
    seconds = server::Seconds(value);
  };
  command.add_option_function<double>(name, set, fmt::format("{} (default: {})", help, seconds.count()))
      ->type_name("S");
}

void add_count(CLI::App& command, const std::string& name, size_t& count, int least, const std::string& help) {
  command.add_option(name, count, fmt::format("{} (default: {})", help, count))
      ->check(CLI::Range(least, INT32_MAX).description(""))
      ->type_name("N");
}

void add_limits(CLI::App& command, server::Settings& settings) {
  command.add_option("--workers", settings.workers, "Requests that run at once (default: one a thread)")
      ->check(CLI::Range(1, kMaxThreads).description(""))
      ->type_name("N");
  command.add_option("--max-body", settings.max_body, "The largest body, also once inflated (default: 64MB)")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->check(CLI::Range(std::int64_t{1}, std::int64_t{1} << 40).description(""))
      ->type_name("SIZE");
  add_count(command, "--max-queue", settings.max_queue, 0, "Requests that may wait for a worker");
  add_seconds(command, "--timeout", settings.timeout, "From a request's first byte to its answer");
  add_count(command, "--max-sequences", settings.max_sequences, 1, "States that are kept at once");
  add_seconds(command, "--sequence-timeout", settings.sequence_timeout, "How long an idle sequence is kept");
}

void start(const ServeArguments& arguments) {
  server::Settings settings = arguments.settings;
  settings.models = sources_of(arguments);
  if (const char* key = std::getenv(kKeyVariable); key != nullptr && settings.api_key.empty()) {
    // Serving without a key because a secret failed to arrive would be the wrong guess.
    if (*key == '\0') throw CLI::ValidationError(fmt::format("{} is set, but empty", kKeyVariable));
    settings.api_key = key;
  }
  if (!std::ranges::all_of(settings.api_key, [](char c) { return c > ' ' && c <= '~'; })) {
    throw CLI::ValidationError("the API key must be printable ASCII, without spaces or line breaks");
  }
  if (settings.options.random_weights) print_message("note", "the weights are random, so the outputs mean nothing");
  settings.report = print_message;
  server::serve(settings);
}

}  // namespace

void add_serve(CLI::App& app) {
  const auto arguments = std::make_shared<ServeArguments>();
  server::Settings& settings = arguments->settings;
  Options& options = settings.options;
  CLI::App& command = *app.add_subcommand("serve", "Serve models over HTTP, by KServe's and OpenAI's protocols");
  command.add_option("MODELS", arguments->models, "Each as NAME=MODEL")->required()->type_name("");
  not_empty(command.add_option("--host", settings.host, "The address to listen on (default: 127.0.0.1)"))
      ->type_name("HOST");
  command.add_option("--port", settings.port, "0 takes any free one (default: 8000)")
      ->check(CLI::Range(0, UINT16_MAX).description(""))
      ->type_name("N");
  not_empty(command.add_option("--api-key", settings.api_key,
                               fmt::format("Clients must send it as a bearer token (default: ${})", kKeyVariable)))
      ->type_name("KEY");
  add_limits(command, settings);
  add_embedding_options(command, *arguments);
  command.add_option("--function", options.function, "The function for requests that name none")->type_name("NAME");
  add_model_options(command, options);
  command.add_flag("--random-weights", options.random_weights, "Invent the weights; the outputs then mean nothing");
  command.add_option("--seed", options.seed, "For random weights (default: 0)")
      ->check(CLI::Range(int64_t{0}, INT64_MAX).description(""))
      ->type_name("N");
  command.callback([arguments] { start(*arguments); });
}

}  // namespace milrun::cli
