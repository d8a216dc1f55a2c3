// Recordings, their features, and the speech in them.
#include "audio_tasks.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <functional>
#include <vector>

#include "arrays.h"
#include "audio.h"
#include "gil.h"
#include "tasks/audio/embedder.h"
#include "tasks/audio/mel.h"
#include "tasks/audio/vad.h"
#include "tasks/parts.h"

namespace milrun::python {
namespace {

using namespace nb::literals;
using tasks::AudioSource;
using Cancelled = std::function<bool()>;

nb::object to_vector_array(const std::vector<float>& values) { return to_array(Tensor({std::ssize(values)}, values)); }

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

nb::tuple detect(const tasks::VoiceDetector& detector, const nb::tuple& recording, std::optional<double> threshold,
                 double min_speech, double min_silence, double max_speech, double padding, bool probabilities) {
  const tasks::VadOptions options{threshold, min_speech, min_silence, max_speech, padding, probabilities};
  const tasks::VoiceActivity found = with_audio(recording, [&](AudioSource& audio, const Cancelled& cancelled) {
    return detector.detect(audio, options, cancelled);
  });
  nb::list segments;
  for (const tasks::SpeechSpan& span : found.segments) segments.append(nb::make_tuple(span.start, span.end));
  return nb::make_tuple(segments, found.duration, found.step, to_vector_array(found.probabilities));
}

nb::object embed(const tasks::AudioEmbedder& embedder, const nb::tuple& recording) {
  return to_vector_array(with_audio(recording, [&](AudioSource& audio, const Cancelled& cancelled) {
    return embedder.embed(audio, cancelled).values;
  }));
}

tasks::AudioEmbedder open_embedder(const nb::bytes& name, const std::string& function, const std::string& precision,
                                   int threads, const std::string& front_end, const std::string& pooling,
                                   bool normalize) {
  const Options options{.function = function, .precision = parse_precision(precision), .threads = threads};
  return without_gil(
      [&, path = to_path(name)] { return tasks::AudioEmbedder(path, options, {front_end, pooling, normalize}); });
}

tasks::VoiceDetector open_detector(const nb::bytes& name, const std::string& function, const std::string& precision,
                                   int threads) {
  const Options options{.function = function, .precision = parse_precision(precision), .threads = threads};
  return without_gil([&, path = to_path(name)] { return tasks::VoiceDetector(path, options); });
}

}  // namespace

void define_audio_tasks(nb::module_& module) {
  module.def("read_audio",
             [](const nb::tuple& recording) { return to_vector_array(with_audio(recording, read_samples)); });
  module.def("log_mel", log_mel);
  nb::class_<tasks::AudioEmbedder>(module, "AudioEmbedder").def("embed", embed);
  module.def("open_audio_embedder", open_embedder);
  nb::class_<tasks::VoiceDetector>(module, "VoiceDetector")
      .def("detect", detect, "recording"_a, "threshold"_a.none(), "min_speech"_a, "min_silence"_a, "max_speech"_a,
           "padding"_a, "probabilities"_a);
  module.def("open_voice_detector", open_detector);
}

}  // namespace milrun::python
