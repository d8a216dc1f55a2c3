#include "tasks/audio/buffer.h"

#include <algorithm>
#include <stdexcept>

namespace milrun::tasks {

std::int64_t AudioBuffer::reach(std::int64_t position) {
  // A model's window may be far longer than the recording.
  constexpr std::int64_t kMostAtOnce = 1 << 20;
  while (position > end()) {
    const std::size_t held = samples_.size();
    const std::size_t wanted = std::min(position - end(), kMostAtOnce);
    samples_.resize(held + wanted);
    const std::size_t count = source_.read(std::span(samples_).subspan(held));
    samples_.resize(held + count);
    if (count < wanted) break;
  }
  return std::min(position, end());
}

std::span<const float> AudioBuffer::view(std::int64_t begin, std::int64_t end) {
  if (begin < begin_) throw std::logic_error("audio was asked for after it had been dropped");
  end = reach(end);
  if (end <= begin) return {};
  return std::span(samples_).subspan(begin - begin_, end - begin);
}

void AudioBuffer::drop_before(std::int64_t position) {
  const std::int64_t count = std::clamp(position, begin_, end()) - begin_;
  samples_.erase(samples_.begin(), samples_.begin() + count);
  begin_ += count;
}

}  // namespace milrun::tasks
