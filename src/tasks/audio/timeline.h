// Placing decoded audio on its container's clock.
#pragma once

#include <cstdint>

namespace milrun::tasks {

/// Follows the timestamps of a track's packets. All counts are frames, and time 0 is the container's start.
class Timeline {
 public:
  struct Placement {
    std::int64_t silence = 0;  ///< To put before the packet.
    std::int64_t kept = 0;     ///< Of the packet, from its start.
  };

  /// `may_be_spliced` is for streams whose clock may start anew, as where two captures are joined.
  Timeline(double rate, bool may_be_spliced) : rate_(rate), may_be_spliced_(may_be_spliced) {}

  /// Throws if the timestamp asks for more silence than the limit.
  Placement place(double time, std::int64_t frames);

  /// Where the packets so far end.
  double seconds() const { return static_cast<double>(position_) / rate_; }

 private:
  double rate_;
  bool may_be_spliced_;
  std::int64_t position_ = 0;
  std::int64_t silence_ = 0;
  double splices_ = 0;  ///< The sum of the jumps that were not followed.
};

}  // namespace milrun::tasks
