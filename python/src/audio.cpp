#include "audio.h"

#include <cstddef>
#include <span>
#include <string_view>

#include "arrays.h"

namespace milrun::python {

std::function<tasks::AudioSource()> audio_opener(const nb::tuple& audio) {
  using tasks::AudioSource;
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

}  // namespace milrun::python
