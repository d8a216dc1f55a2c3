#include "tasks/audio/buffer.h"

#include <algorithm>
#include <stdexcept>

namespace milrun::tasks {

std::int64_t AudioBuffer::reach(std::int64_t position) {
  if (position > end()) {
    const std::size_t held = samples_.size();
    samples_.resize(position - begin_);
    samples_.resize(held + source_.read(std::span(samples_).subspan(held)));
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
