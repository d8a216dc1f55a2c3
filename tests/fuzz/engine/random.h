#pragma once

#include <cstddef>
#include <iterator>
#include <random>

namespace milrun::fuzz {

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  std::size_t below(std::size_t count) { return engine_() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }

  template <class Range>
  const auto& among(const Range& choices) {
    return std::begin(choices)[below(std::size(choices))];
  }

 private:
  std::minstd_rand engine_;
};

}  // namespace milrun::fuzz
