// The arena and the barriers, with no device. lavapipe runs one dispatch at a time, so it would hide a missing barrier.
#include <gtest/gtest.h>

#include <random>

#include "backends/gpu/arena.h"
#include "backends/gpu/barriers.h"
#include "backends/gpu/weights.h"

namespace milrun::backends {
namespace {

using Space = Allocation::Space;

TouchedRange reads(std::uint64_t begin, std::uint64_t end) { return {Space::kArena, begin, end, false}; }
TouchedRange writes(std::uint64_t begin, std::uint64_t end, std::uint64_t team = 0) {
  return {Space::kArena, begin, end, true, team};
}

bool second_waits(const TouchedRange& first, const TouchedRange& second) {
  Barriers barriers;
  EXPECT_FALSE(barriers.must_wait({&first, 1}));
  return barriers.must_wait({&second, 1});
}

TEST(Barriers, StandWhereOneOfTwoOverlappingRangesIsWritten) {
  EXPECT_TRUE(second_waits(writes(0, 10), reads(9, 20)));
  EXPECT_TRUE(second_waits(reads(9, 20), writes(0, 10)));
  EXPECT_TRUE(second_waits(writes(0, 10), writes(9, 20)));
  EXPECT_FALSE(second_waits(reads(0, 10), reads(0, 10)));
  EXPECT_FALSE(second_waits(writes(0, 10), reads(10, 20)));
  EXPECT_FALSE(second_waits(writes(0, 10), {Space::kInbox, 0, 10, false}));
}

TEST(Barriers, LetATeamWriteTogetherButNotReadWhatItWrote) {
  EXPECT_FALSE(second_waits(writes(0, 10, 1), writes(5, 15, 1)));
  EXPECT_TRUE(second_waits(writes(0, 10, 1), writes(5, 15, 2)));
  EXPECT_TRUE(second_waits(writes(0, 10, 1), {Space::kArena, 5, 15, false, 1}));
}

// Each byte of a small memory is one bit of a mask.
TEST(Barriers, AreExactlyThoseThatTheBytesCallFor) {
  std::mt19937 random(1);
  Barriers barriers;
  std::uint64_t read = 0;
  std::uint64_t written = 0;
  int waits = 0;
  constexpr int kLaunches = 20'000;
  for (int i = 0; i < kLaunches; ++i) {
    std::vector<TouchedRange> ranges;
    std::uint64_t own[2] = {};
    for (const bool is_written : {false, false, true}) {
      const std::uint64_t begin = random() % 60;
      const std::uint64_t size = 1 + random() % 4;
      ranges.push_back({Space::kArena, begin, begin + size, is_written});
      own[is_written ? 1 : 0] |= ((std::uint64_t{1} << size) - 1) << begin;
    }
    const bool races = ((own[0] & written) | (own[1] & (read | written))) != 0;
    ASSERT_EQ(barriers.must_wait(ranges), races) << "launch " << i;
    read = (races ? 0 : read) | own[0];
    written = (races ? 0 : written) | own[1];
    waits += races ? 1 : 0;
  }
  EXPECT_GT(waits, kLaunches / 10);
  EXPECT_LT(waits, kLaunches / 2);
}

TEST(Arena, NeverGivesAByteTwiceAndEndsEmpty) {
  std::mt19937 random(2);
  Arena arena;
  std::vector<std::pair<int64_t, int64_t>> held;
  int64_t peak = 0;
  for (int i = 0; i < 20'000 || !held.empty(); ++i) {
    if (i < 20'000 && held.size() < 1 + random() % 20) {
      const auto bytes = static_cast<int64_t>(1 + random() % 100);
      const int64_t offset = arena.take(bytes);
      for (const auto& [other, size] : held) ASSERT_TRUE(offset + bytes <= other || other + size <= offset);
      ASSERT_LE(offset + bytes, arena.top());
      held.emplace_back(offset, bytes);
      peak = std::max(peak, arena.top());
    } else {
      std::swap(held[random() % held.size()], held.back());
      arena.give_back(held.back().first, held.back().second);
      held.pop_back();
    }
  }
  EXPECT_EQ(arena.top(), 0);
  EXPECT_LT(peak, 20 * 100) << "gaps are used again";
}

TEST(Divisor, DividesAsAKernelDoes) {
  std::mt19937 random(3);
  constexpr std::uint32_t kLargest = INT32_MAX;
  for (int i = 0; i < 100'000; ++i) {
    const std::uint32_t value = std::max<std::uint32_t>((random() & kLargest) >> (i % 31), 1);
    const Divisor divisor = divisor_of(value);
    const std::uint32_t multiple = kLargest / value * value;
    for (const std::uint32_t n : {0U, value - 1, value, multiple - 1, multiple, kLargest}) {
      const auto high = static_cast<std::uint32_t>(std::uint64_t{n} * divisor.multiplier >> 32U);
      ASSERT_EQ((high + n) >> divisor.shift, n / value) << n << " / " << value;
    }
  }
}

}  // namespace
}  // namespace milrun::backends
