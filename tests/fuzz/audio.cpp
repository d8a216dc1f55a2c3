#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <span>
#include <stdexcept>
#include <vector>

#include "core/error.h"
#include "fuzz/outcome.h"
#include "fuzz/targets.h"
#include "tasks/audio/bytes.h"
#include "tasks/audio/source.h"

namespace milrun::fuzz {
namespace {

/// A few bytes of FLAC can hold hours. This is more than two of the reader's blocks.
constexpr std::size_t kMostSamples = 20000;

std::string describe(tasks::AudioSource source) {
  std::vector<float> samples(kMostSamples);
  samples.resize(source.read(samples));
  float peak = 0;
  for (const float sample : samples) {
    if (!std::isfinite(sample)) throw std::logic_error("the reader gave a sample that is not finite");
    peak = std::max(peak, std::abs(sample));
  }
  return fmt::format("{} samples, peak {:.2f}", samples.size(), peak);
}

/// Only what fits in the pipe's buffer is sent.
std::string describe_piped(const std::string& bytes) {
  int ends[2] = {-1, -1};
  const Descriptor output = tasks::opened(pipe2(ends, O_NONBLOCK) == 0 ? ends[0] : -1, "pipe");
  {
    const Descriptor input = tasks::opened(ends[1], "pipe");
    if (write(input.number(), bytes.data(), bytes.size()) < 0) throw std::runtime_error("cannot fill the pipe");
  }
  // As the standard input, it has the same name in every message.
  dup2(output.number(), STDIN_FILENO);
  return describe(tasks::AudioSource::from_file("-"));
}

}  // namespace

std::string read_audio(const Files& files, Folder& /*folder*/) {
  setenv("PATH", "/dev/null", 1);  // Starting ffmpeg would take all the time, and it is not the code under test.
  const std::string& bytes = files[0].contents;
  std::string outcome = outcome_of(
      "file", [&] { return describe(tasks::AudioSource::from_bytes(std::as_bytes(std::span(bytes)), "audio")); });
  // Only WAV is read straight from a pipe.
  if (bytes.starts_with("RIFF")) outcome += outcome_of("pipe", [&] { return describe_piped(bytes); });
  return outcome;
}

}  // namespace milrun::fuzz
