#include "generator.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gil.h"
#include "tasks/language/generator.h"

namespace milrun::python {
namespace {

using namespace nb::literals;
using tasks::GenerateOptions;
using tasks::Generation;
using tasks::TextGenerator;

/// Pairs of a role and a content.
using Messages = std::vector<std::pair<std::string, std::string>>;

std::vector<tasks::ChatMessage> to_chat(const Messages& messages) {
  std::vector<tasks::ChatMessage> chat;
  chat.reserve(messages.size());
  for (const auto& [role, content] : messages) chat.push_back({role, content});
  return chat;
}

TextGenerator open_generator(const nb::bytes& model, const nb::bytes& tokenizer, const std::string& tokenizer_class,
                             const std::string& function, const std::string& precision, int threads) {
  const Options options{.function = function, .precision = parse_precision(precision), .threads = threads};
  return without_gil([&, name = to_path(model), given = to_path(tokenizer)] {
    return TextGenerator::open(name, options, given, tokenizer_class);
  });
}

GenerateOptions generate_options(std::optional<std::int64_t> max_tokens, std::optional<double> temperature,
                                 std::optional<std::int64_t> top_k, std::optional<double> top_p,
                                 std::optional<double> min_p, std::uint64_t seed, std::vector<std::string> stop,
                                 std::optional<double> repetition_penalty, bool use_generation_config) {
  return {
      max_tokens, {temperature, top_k, top_p, min_p, seed}, std::move(stop), repetition_penalty, use_generation_config};
}

std::optional<std::string> next_piece(Generation& generation) {
  return interruptibly([&](const std::function<bool()>& cancelled) { return generation.next(cancelled); });
}

}  // namespace

void define_generator(nb::module_& module) {
  const nb::class_<GenerateOptions> options(module, "GenerateOptions");
  nb::class_<Generation>(module, "Generation")
      .def("next", next_piece)
      .def("prompt", &Generation::prompt)
      .def("tokens", [](const Generation& self) { return tasks::TokenIds(self.tokens().begin(), self.tokens().end()); })
      .def("text", &Generation::text)
      .def("finish_reason", &Generation::finish_reason);
  nb::class_<TextGenerator>(module, "TextGenerator")
      .def("context", &TextGenerator::context)
      .def("chat_prompt",
           [](const TextGenerator& self, const Messages& messages) { return self.chat_prompt(to_chat(messages)); })
      .def("continue_text", &TextGenerator::continue_text)
      .def("answer", [](const TextGenerator& self, const Messages& messages, const GenerateOptions& options) {
        return self.answer(to_chat(messages), options);
      });
  module.def("open_generator", open_generator);
  module.def("generate_options", generate_options, "max_tokens"_a.none(), "temperature"_a.none(), "top_k"_a.none(),
             "top_p"_a.none(), "min_p"_a.none(), "seed"_a, "stop"_a, "repetition_penalty"_a.none(),
             "use_generation_config"_a);
}

}  // namespace milrun::python
