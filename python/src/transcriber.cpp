#include "transcriber.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>

#include <optional>
#include <string>

#include "audio.h"
#include "gil.h"
#include "tasks/speech/transcriber.h"

namespace milrun::python {
namespace {

using namespace nb::literals;

std::unique_ptr<tasks::Transcriber> open_bundle(const nb::bytes& bundle, const nb::bytes& tokenizer,
                                                const std::string& precision, int threads) {
  const Options options{.precision = parse_precision(precision), .threads = threads};
  return without_gil([&, folder = to_path(bundle), given = to_path(tokenizer)] {
    return tasks::open_transcriber({tasks::ModelFolder(folder), options, given});
  });
}

/// Gives JSON.
nb::object transcribe(const tasks::Transcriber& transcriber, const nb::tuple& audio, const std::string& language,
                      const std::string& prompt, bool translate, const std::string& timestamps,
                      std::optional<double> temperature, bool reference_decoding) {
  tasks::TranscribeOptions options{
      language, prompt, translate, tasks::parse_timestamps(timestamps), temperature, reference_decoding};
  return to_text(with_audio(audio, [&](tasks::AudioSource& source, const std::function<bool()>& cancelled) {
    options.cancelled = cancelled;
    return tasks::format_transcript(transcriber.transcribe(source, options), tasks::TranscriptFormat::kJson);
  }));
}

nb::object format_cues(const nb::list& cues, const std::string& format) {
  tasks::Transcript transcript;
  for (const nb::handle cue : cues) {
    transcript.segments.push_back({nb::cast<double>(cue[0]), nb::cast<double>(cue[1]), nb::cast<std::string>(cue[2])});
  }
  return to_text(tasks::format_transcript(transcript, tasks::parse_transcript_format(format)));
}

}  // namespace

void define_transcriber(nb::module_& module) {
  nb::class_<tasks::Transcriber>(module, "Transcriber")
      .def("family", [](const tasks::Transcriber& self) { return self.offers().family; })
      .def("languages",
           [](const tasks::Transcriber& self) {
             nb::list codes;
             for (const std::string& code : self.offers().languages) codes.append(to_text(code));
             return codes;
           })
      .def("transcribe", transcribe, "audio"_a, "language"_a, "prompt"_a, "translate"_a, "timestamps"_a,
           "temperature"_a.none(), "reference_decoding"_a);
  module.def("open_transcriber", open_bundle);
  module.def("format_cues", format_cues);
}

}  // namespace milrun::python
