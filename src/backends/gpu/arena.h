#pragma once

#include <cstdint>
#include <map>

namespace milrun::backends {

/// Gives out offsets in one buffer, by best fit. The same requests always get the same offsets, so a call with the
/// shapes of the last can replay its commands.
class Arena {
 public:
  /// `bytes` is positive.
  std::int64_t take(std::int64_t bytes);
  void give_back(std::int64_t offset, std::int64_t bytes);

  /// The end of the last range in use.
  std::int64_t top() const { return top_; }

 private:
  std::map<std::int64_t, std::int64_t> gaps_;  ///< Their sizes, by offset.
  std::int64_t top_ = 0;
};

}  // namespace milrun::backends
