// The tasks of tasks/kinds.h, with the tokenizer and the audio front end.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "core/error.h"
#include "task_options.h"
#include "tasks/audio/mel.h"
#include "tasks/common/model_io.h"
#include "tasks/kinds.h"
#include "tasks/tokenizer/lookup.h"

namespace milrun::python {
namespace {

using tasks::AudioSource;
using tasks::Cancelled;
using tasks::Option;
using tasks::Strings;

std::optional<std::string> to_optional_string(const std::optional<nb::bytes>& text) {
  return text ? std::optional(to_string(*text)) : std::nullopt;
}

/// The table: by kind, the options for opening and those for a call, each by keyword with its default and its choices.
nb::dict describe_task_kinds() {
  const auto describe = [](const tasks::OptionList& options) {
    nb::dict described;
    for (const Option& option : options) {
      const nb::object initial = option.has_no_default() ? nb::none() : nb::cast(option.binding.initial);
      described[option.keyword().c_str()] = nb::make_tuple(initial, option.rules.choices);
    }
    return described;
  };
  nb::dict kinds;
  for (const tasks::TaskKind& kind : tasks::task_kinds()) {
    const std::unique_ptr<tasks::Task> task = kind.make();
    kinds[to_text(kind.name)] = nb::make_tuple(describe(task->open_options()), describe(task->call_options()));
  }
  return kinds;
}

// Audio

/// Takes what `to_audio` of milrun._audio gives, which must outlive the result. Calling the result needs no GIL.
std::function<AudioSource()> audio_opener(const nb::tuple& audio) {
  const std::string_view kind = nb::cast<nb::str>(audio[0]).c_str();
  if (kind == "samples") {
    const auto array = nb::cast<Array>(audio[1], /*convert=*/false);
    const std::span samples(static_cast<const float*>(array.data()), array.size());
    return [samples, rate = nb::cast<double>(audio[2]), channels = static_cast<int>(array.shape(1))] {
      return AudioSource::from_samples(samples, rate, channels);
    };
  }
  const auto bytes = nb::cast<nb::bytes>(audio[1]);
  if (kind == "path") return [path = to_path(bytes)] { return AudioSource::from_file(path); };
  const std::span contents(static_cast<const std::byte*>(bytes.data()), bytes.size());
  return [contents] { return AudioSource::from_bytes(contents, "audio"); };
}

/// Calls `work(source, cancelled)` as `interruptibly` does.
template <class Work>
auto with_audio(const nb::tuple& audio, const Work& work) {
  return interruptibly([&, open = audio_opener(audio)](const std::function<bool()>& cancelled) {
    tasks::AudioSource source = open();
    return work(source, cancelled);
  });
}

std::vector<float> read_samples(AudioSource& audio, const Cancelled& cancelled) {
  std::vector<float> samples;
  std::vector<float> second(tasks::kSampleRate);
  while (const std::size_t count = audio.read(second)) {
    tasks::throw_if_cancelled(cancelled);
    samples.insert(samples.end(), second.begin(), second.begin() + count);
  }
  return samples;
}

nb::object log_mel(const nb::tuple& recording, const std::string& front_end) {
  const tasks::MelFrontEnd mel(tasks::MelOptions::parse(front_end, tasks::MelOptions().bands));
  return to_array(with_audio(recording, [&](AudioSource& audio, const Cancelled& cancelled) {
    const tasks::MelFeatures features = mel(read_samples(audio, cancelled));
    return Tensor({features.bands, features.frames}, features.values);
  }));
}

nb::tuple detect(const tasks::VadTask& self, const nb::tuple& recording, const nb::dict& arguments) {
  const tasks::VadTask task = with_call_options(self, arguments);
  const tasks::VoiceActivity found = with_audio(recording, [&](AudioSource& audio, const Cancelled& cancelled) {
    return task.pipeline->detect(audio, task.call, cancelled);
  });
  nb::list segments;
  for (const tasks::SpeechSpan& span : found.segments) segments.append(nb::make_tuple(span.start, span.end));
  return nb::make_tuple(segments, found.duration, found.step, to_vector_array(found.probabilities));
}

nb::object embed_audio(const tasks::EmbedAudioTask& task, const nb::tuple& recording) {
  return to_vector_array(with_audio(recording, [&](AudioSource& audio, const Cancelled& cancelled) {
    return task.pipeline->embed(audio, cancelled).values;
  }));
}

/// Returns JSON.
nb::object transcribe(const tasks::TranscribeTask& self, const nb::tuple& recording, const nb::dict& arguments) {
  tasks::TranscribeTask task = with_call_options(self, arguments);
  return to_text(with_audio(recording, [&](AudioSource& audio, const Cancelled& cancelled) {
    task.call.cancelled = cancelled;
    return tasks::format_transcript(task.pipeline->transcribe(audio, task.call), tasks::TranscriptFormat::kJson);
  }));
}

nb::object format_cues(const nb::list& cues, const std::string& format) {
  tasks::Transcript transcript;
  for (const nb::handle cue : cues) {
    transcript.segments.push_back({nb::cast<double>(cue[0]), nb::cast<double>(cue[1]), nb::cast<std::string>(cue[2])});
  }
  return to_text(tasks::format_transcript(transcript, tasks::parse_transcript_format(format)));
}

void define_audio_tasks(nb::module_& module) {
  module.def("read_audio",
             [](const nb::tuple& recording) { return to_vector_array(with_audio(recording, read_samples)); });
  module.def("log_mel", log_mel);
  module.def("format_cues", format_cues);
  define_task<tasks::EmbedAudioTask>(module, "AudioEmbedder").def("embed", embed_audio);
  define_task<tasks::VadTask>(module, "VoiceDetector").def("detect", detect);
  define_task<tasks::TranscribeTask>(module, "Transcriber")
      .def("family", [](const tasks::TranscribeTask& self) { return self.pipeline->offers().family; })
      .def("languages", [](const tasks::TranscribeTask& self) { return to_texts(self.pipeline->offers().languages); })
      .def("transcribe", transcribe);
}

// Text

tasks::TokenIds encode(const tasks::Tokenizer& self, const nb::bytes& text, const std::optional<nb::bytes>& pair,
                       bool add_special_tokens) {
  return without_gil([&, first = to_string(text), second = to_optional_string(pair)] {
    if (!second) return self.encode(first, add_special_tokens);
    tasks::TokenIds ids = self.encode(first, false);
    const tasks::TokenIds more = self.encode(*second, false);
    if (add_special_tokens) return self.with_special_tokens(ids, more).ids;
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

nb::dict classify(const tasks::ClassifyTask& task, const nb::bytes& text, const std::optional<nb::bytes>& pair) {
  return to_dict(
      interruptibly([&, first = to_string(text), second = to_optional_string(pair)](const Cancelled& cancelled) {
        return task.pipeline->classify(first, second, cancelled);
      }));
}

nb::dict zero_shot(const tasks::ClassifyTask& self, const nb::bytes& text, const nb::dict& arguments) {
  const tasks::ClassifyTask task = with_call_options(self, arguments);
  return to_dict(interruptibly([&, words = to_string(text)](const Cancelled& cancelled) {
    return task.pipeline->zero_shot(words, task.call, cancelled);
  }));
}

nb::object embed_text(const tasks::EmbedTextTask& task, const nb::bytes& text) {
  return to_vector_array(interruptibly([&, words = to_string(text)](const Cancelled& cancelled) {
    return task.pipeline->embed(words, cancelled).values;
  }));
}

nb::tuple phonemize(const tasks::PhonemizeTask& self, const nb::bytes& text, const nb::dict& arguments) {
  const tasks::PhonemizeTask task = with_call_options(self, arguments);
  const std::string warning = task.pipeline->check(task.call);
  // A level of 2 blames the caller of the Python method.
  if (!warning.empty()) nb::module_::import_("warnings").attr("warn")(to_text(warning), "stacklevel"_a = 2);
  const tasks::Phonemes phonemes = interruptibly([&, words = to_string(text)](const Cancelled& cancelled) {
    return task.pipeline->phonemize(words, task.call, cancelled);
  });
  return nb::make_tuple(to_text(phonemes.text), phonemes.tokens, phonemes.finished);
}

void define_text_tasks(nb::module_& module) {
  define_task<tasks::ClassifyTask>(module, "Classifier")
      .def("classes", [](const tasks::ClassifyTask& self) { return self.pipeline->classes(); })
      .def("classify", classify, "text"_a, "pair"_a.none())
      .def("zero_shot", zero_shot);
  define_task<tasks::EmbedTextTask>(module, "Embedder").def("embed", embed_text);
  define_task<tasks::PhonemizeTask>(module, "Phonemizer").def("phonemize", phonemize);
}

// Generation

/// Pairs of a role and a content.
using Messages = std::vector<std::pair<std::string, std::string>>;

std::vector<tasks::ChatMessage> to_chat(const Messages& messages) {
  std::vector<tasks::ChatMessage> chat;
  chat.reserve(messages.size());
  for (const auto& [role, content] : messages) chat.push_back({role, content});
  return chat;
}

void define_generator(nb::module_& module) {
  using tasks::GenerateTask;
  using tasks::Generation;
  nb::class_<Generation>(module, "Generation")
      .def("next",
           [](Generation& self) {
             return interruptibly([&](const Cancelled& cancelled) { return self.next(cancelled); });
           })
      .def("prompt", &Generation::prompt)
      .def("tokens", [](const Generation& self) { return tasks::TokenIds(self.tokens().begin(), self.tokens().end()); })
      .def("text", &Generation::text)
      .def("finish_reason", &Generation::finish_reason);
  define_task<GenerateTask>(module, "TextGenerator")
      .def("context", [](const GenerateTask& self) { return self.pipeline->context(); })
      .def("chat_prompt", [](const GenerateTask& self,
                             const Messages& messages) { return self.pipeline->chat_prompt(to_chat(messages)); })
      .def("continue_text",
           [](const GenerateTask& self, std::string_view text, const nb::dict& arguments) {
             return self.pipeline->continue_text(text, with_call_options(self, arguments).call);
           })
      .def("answer", [](const GenerateTask& self, const Messages& messages, const nb::dict& arguments) {
        return self.pipeline->answer(to_chat(messages), with_call_options(self, arguments).call);
      });
}

}  // namespace

void define_tasks(nb::module_& module) {
  module.def("task_kinds", describe_task_kinds);
  define_audio_tasks(module);
  define_tokenizer(module);
  define_text_tasks(module);
  define_generator(module);
}

}  // namespace milrun::python
