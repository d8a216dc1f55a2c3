// milrun serve
#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <utility>

#include "cli/commands.h"
#include "cli/outputs/print.h"
#include "core/error.h"
#include "core/thread_pool.h"
#include "server/server.h"
#include "tasks/kinds.h"

namespace milrun::cli {
namespace {

constexpr const char* kKeyVariable = "MILRUN_API_KEY";

/// An option that was given as NAME=VALUE, for one of the models.
struct ModelOption {
  std::string option;
  std::string model;
  std::string value;
};

struct ServeArguments {
  Strings models;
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
    throw UsageError(fmt::format("'{}' is not of the form NAME={}, with a NAME of letters, digits, '.', '_' and '-'",
                                 argument, value));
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
    if (find(name) != sources.end()) throw UsageError(fmt::format("two models are named '{}'", name));
    sources.push_back({name, model});
  }
  for (const auto& [option, name, value] : arguments.model_options) {
    if (find(name) == sources.end())
      throw UsageError(fmt::format("--{} names '{}', which is not served", option, name));
    find(name)->task_options[option] = value;
  }
  return sources;
}

/// The form in which `serve` takes an option of a task: a flag for all the models, or else NAME=VALUE for one.
Option served_option(const tasks::TaskKind& kind, const Option& option, ServeArguments& arguments) {
  const std::string help(option.rules.serve_help);
  if (option.is<bool>()) {
    const auto set = [&arguments, name = option.name](bool is_on) {
      arguments.settings.task_options[name] = is_on ? "true" : "false";
    };
    return Option(option.name, setter<bool>(set), "", help);
  }
  const std::string placeholder(option.rules.serve_placeholder.empty() ? option.placeholder
                                                                       : option.rules.serve_placeholder);
  const auto add = [&kind, &arguments, name = option.name, placeholder](const Strings& given) {
    const std::unique_ptr<tasks::Task> trial = kind.make();
    for (const std::string& argument : given) {
      const auto [model, value] = split_name(argument, placeholder);
      if (!tasks::find_option(trial->open_options(), name)->parse(value))
        throw UsageError(fmt::format("--{}: '{}' is not a number", name, value));
      arguments.model_options.push_back({.option = name, .model = model, .value = value});
    }
  };
  return Option(option.name, setter<Strings>(add), "NAME=" + placeholder, help);
}

OptionList served_task_options(ServeArguments& arguments) {
  OptionList for_one;
  OptionList for_all;
  for (const tasks::TaskKind& kind : tasks::task_kinds()) {
    if (kind.serves.empty()) continue;
    // In the help, an option follows the one that it follows in its kind's list.
    auto place = for_one.end();
    for (const Option& option : kind.make()->open_options()) {
      if (option.rules.serve_help.empty() || tasks::find_option(for_all, option.name) != nullptr) continue;
      if (option.is<bool>()) {
        for_all.push_back(served_option(kind, option, arguments));
        continue;
      }
      const auto known = std::ranges::find(for_one, option.name, &Option::name);
      place = std::next(known != for_one.end() ? known : for_one.insert(place, served_option(kind, option, arguments)));
    }
  }
  return for_one + for_all;
}

OptionList listening_options(server::Settings& settings) {
  const auto seconds = [](const std::string& name, server::Seconds& field, std::string_view help) {
    const auto set = [name, &field](double value) {
      if (!(value > 0) || std::isinf(value)) throw UsageError(fmt::format("--{} must be above 0", name));
      field = server::Seconds(value);
    };
    return Option(name, setter<double>(set), "S", fmt::format("{} (default: {})", help, field.count()));
  };
  const auto count = [](std::string_view name, size_t& field, int least, std::string_view help) {
    return Option(name, &field, "N", fmt::format("{} (default: {})", help, field),
                  {.range = IntegerRange(least, INT32_MAX)});
  };
  return {Option("host", &settings.host, "HOST", "The address to listen on (default: 127.0.0.1)",
                 {.syntax = Syntax::kNotEmpty}),
          Option("port", &settings.port, "N", "0 takes any free one (default: 8000)",
                 {.range = IntegerRange(0, UINT16_MAX)}),
          Option("api-key", &settings.api_key, "KEY",
                 fmt::format("Clients must send it as a bearer token (default: ${})", kKeyVariable),
                 {.syntax = Syntax::kNotEmpty}),
          Option("workers", &settings.workers, "N", "Requests that run at once (default: one a thread)",
                 {.range = IntegerRange(1, kMaxThreads)}),
          Option("max-body", &settings.max_body, "SIZE", "The largest body, also once inflated (default: 64MB)",
                 {.syntax = Syntax::kSize, .range = IntegerRange(1, std::int64_t{1} << 40)}),
          count("max-queue", settings.max_queue, 0, "Requests that may wait for a worker"),
          seconds("timeout", settings.timeout, "From a request's first byte to its answer"),
          count("max-sequences", settings.max_sequences, 1, "States that are kept at once"),
          seconds("sequence-timeout", settings.sequence_timeout, "How long an idle sequence is kept")};
}

void serve_models(const ServeArguments& arguments) {
  server::Settings settings = arguments.settings;
  settings.models = sources_of(arguments);
  if (const char* key = std::getenv(kKeyVariable); key != nullptr && settings.api_key.empty()) {
    // An empty variable is most likely a secret that failed to arrive, and must not turn the check off.
    if (*key == '\0') throw UsageError(fmt::format("{} is set, but empty", kKeyVariable));
    settings.api_key = key;
  }
  if (!std::ranges::all_of(settings.api_key, [](char c) { return c > ' ' && c <= '~'; })) {
    throw UsageError("the API key must be printable ASCII, without spaces or line breaks");
  }
  if (settings.options.random_weights) print_message("note", "the weights are random, so the outputs mean nothing");
  settings.report = print_message;
  server::serve(settings);
}

}  // namespace

Command serve_command() {
  const auto arguments = std::make_shared<ServeArguments>();
  Options& model = arguments->settings.options;
  const OptionList options =
      OptionList{Option("MODELS", &arguments->models, "", "Each as NAME=MODEL",
                        {.is_required = true, .changes_results = false})} +
      listening_options(arguments->settings) + served_task_options(*arguments) +
      OptionList{tasks::function_option(model, "The function for requests that name none")} + runtime_options(model) +
      OptionList{
          Option("random-weights", &model.random_weights, "", "Invent the weights; the outputs then mean nothing"),
          tasks::seed_option(model.seed, "For random weights (default: 0)")};
  return {"serve", "Serve models over HTTP, by KServe's and OpenAI's protocols", options,
          [arguments](const Job&) { serve_models(*arguments); }};
}

}  // namespace milrun::cli
