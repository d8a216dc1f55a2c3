// Tokenizers and the text pipelines. Texts come as bytes, so that a lone surrogate gets milrun's own message.
#include "text_tasks.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <vector>

#include "arrays.h"
#include "gil.h"
#include "tasks/text/classifier.h"
#include "tasks/text/embedder.h"
#include "tasks/text/phonemizer.h"
#include "tasks/tokenizer/lookup.h"

namespace milrun::python {
namespace {

using namespace nb::literals;
using tasks::Cancelled;

std::string to_string(const nb::bytes& text) { return {text.c_str(), text.size()}; }

std::optional<std::string> to_string(const std::optional<nb::bytes>& text) {
  return text ? std::optional(to_string(*text)) : std::nullopt;
}

std::vector<std::string> to_strings(const std::vector<nb::bytes>& texts) {
  std::vector<std::string> strings;
  strings.reserve(texts.size());
  for (const nb::bytes& text : texts) strings.push_back(to_string(text));
  return strings;
}

nb::dict to_dict(const tasks::Scores& scores) {
  nb::dict result;
  for (const auto& [name, score] : tasks::best_first(scores)) result[to_text(name)] = score;
  return result;
}

tasks::TextBundle text_bundle(const nb::bytes& name, const nb::bytes& tokenizer, bool truncate,
                              const std::string& function, const std::string& precision, int threads,
                              const std::string& tokenizer_class, std::optional<tasks::TokenId> padding_id,
                              std::optional<std::int32_t> first_position) {
  const Options options{.function = function, .precision = parse_precision(precision), .threads = threads};
  return {to_string(name), options, to_string(tokenizer), truncate, tokenizer_class, padding_id, first_position};
}

tasks::TokenIds encode(const tasks::Tokenizer& self, const nb::bytes& text, const std::optional<nb::bytes>& pair,
                       bool add_special_tokens) {
  return without_gil([&, first = to_string(text), second = to_string(pair)] {
    if (!second) return self.encode(first, add_special_tokens);
    tasks::TokenIds ids = self.encode(first, false);
    const tasks::TokenIds more = self.encode(*second, false);
    if (add_special_tokens) return self.frame(ids, more).ids;
    ids.insert(ids.end(), more.begin(), more.end());
    return ids;
  });
}

void define_tokenizer(nb::module_& module) {
  using tasks::Tokenizer;
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def("encode", encode, "text"_a, "pair"_a.none(), "add_special_tokens"_a)
      .def("decode",
           [](const Tokenizer& self, const tasks::TokenIds& ids, bool skip_special_tokens) {
             return to_text(without_gil([&] { return self.decode(ids, skip_special_tokens); }));
           })
      .def("find", [](const Tokenizer& self, const nb::bytes& token) { return self.find(to_string(token)); })
      .def("token", [](const Tokenizer& self, tasks::TokenId id) { return to_text(self.token(id)); })
      .def("size", &Tokenizer::size);
  module.def("open_tokenizer", [](const nb::bytes& name, const std::string& tokenizer_class) {
    return without_gil([&, path = to_string(name)] { return tasks::open_tokenizer(path, tokenizer_class); });
  });
}

void define_classifier(nb::module_& module) {
  using tasks::TextClassifier;
  const auto classify = [](const TextClassifier& self, const nb::bytes& text, const std::optional<nb::bytes>& pair) {
    return to_dict(interruptibly([&, first = to_string(text), second = to_string(pair)](const Cancelled& cancelled) {
      return self.classify(first, second, cancelled);
    }));
  };
  nb::class_<TextClassifier>(module, "TextClassifier")
      .def("classes", &TextClassifier::classes)
      .def("classify", classify, "text"_a, "pair"_a.none())
      .def("zero_shot", [](const TextClassifier& self, const nb::bytes& text, const std::vector<nb::bytes>& labels,
                           const nb::bytes& hypothesis, bool multi_label) {
        const tasks::ZeroShot task = {to_strings(labels), to_string(hypothesis), multi_label};
        return to_dict(interruptibly([&, first = to_string(text)](const Cancelled& cancelled) {
          return self.zero_shot(first, task, cancelled);
        }));
      });
  module.def("open_text_classifier", [](const tasks::TextBundle& bundle, const std::vector<nb::bytes>& classes) {
    return without_gil([&, names = to_strings(classes)] { return TextClassifier(bundle, names); });
  });
}

void define_embedder(nb::module_& module) {
  using tasks::TextEmbedder;
  nb::class_<TextEmbedder>(module, "TextEmbedder").def("embed", [](const TextEmbedder& self, const nb::bytes& text) {
    const tasks::TextEmbedding embedding = interruptibly(
        [&, words = to_string(text)](const Cancelled& cancelled) { return self.embed(words, cancelled); });
    return to_array(Tensor({std::ssize(embedding.values)}, embedding.values));
  });
  module.def(
      "open_text_embedder",
      [](const tasks::TextBundle& bundle, const std::string& pooling, std::optional<bool> normalize,
         const std::optional<nb::bytes>& prompt) {
        const tasks::TextEmbedderOptions options = {pooling, normalize, to_string(prompt)};
        return without_gil([&] { return TextEmbedder(bundle, options); });
      },
      "bundle"_a, "pooling"_a, "normalize"_a.none(), "prompt"_a.none());
}

void define_phonemizer(nb::module_& module) {
  using tasks::Phonemizer;
  nb::class_<Phonemizer>(module, "Phonemizer")
      .def("check",
           [](const Phonemizer& self, const std::string& language, int max_tokens, bool use_generation_config) {
             return self.check({language, max_tokens, use_generation_config});
           })
      .def("phonemize", [](const Phonemizer& self, const nb::bytes& text, const std::string& language, int max_tokens,
                           bool use_generation_config) {
        const tasks::Phonemes phonemes = interruptibly([&, words = to_string(text)](const Cancelled& cancelled) {
          return self.phonemize(words, {language, max_tokens, use_generation_config}, cancelled);
        });
        return nb::make_tuple(to_text(phonemes.text), phonemes.tokens, phonemes.finished);
      });
  module.def("open_phonemizer",
             [](const tasks::TextBundle& bundle) { return without_gil([&] { return Phonemizer(bundle); }); });
}

}  // namespace

void define_text_tasks(nb::module_& module) {
  nb::class_<tasks::TextBundle>(module, "TextBundle")
      .def(nb::new_(&text_bundle), "name"_a, "tokenizer"_a, "truncate"_a, "function"_a, "precision"_a, "threads"_a,
           "tokenizer_class"_a, "padding_id"_a.none(), "first_position"_a.none());
  define_tokenizer(module);
  define_classifier(module);
  define_embedder(module);
  define_phonemizer(module);
}

}  // namespace milrun::python
