#include "core/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "core/error.h"
#include "support/errors.h"
#include "support/property.h"

namespace milrun {
namespace {

using test::Trial;

bool runs_each_once(int threads, int64_t count) {
  std::vector<std::atomic<int>> runs(count);
  parallel_for(threads, count, [&](int64_t i) { ++runs[i]; });
  return std::ranges::all_of(runs, [](const auto& times) { return times == 1; });
}

/// Returns only if two threads are in the loop at once.
void meet() {
  std::atomic<int> arrived = 0;
  parallel_for(2, 2, [&](int64_t /*i*/) {
    ++arrived;
    while (arrived < 2) std::this_thread::yield();
  });
}

TEST(ThreadPool, RangesCoverEverythingInWholeGrains) {
  test::check_property([](Trial& /*trial*/) {
    const int64_t count = Trial::between(0, 500);
    const int64_t grain = Trial::between(1, 70);
    std::vector<std::atomic<int>> runs(count);
    parallel_ranges(static_cast<int>(Trial::between(1, 5)), count, grain, [&](int64_t begin, int64_t end) {
      test::require(begin < end && begin % grain == 0, "a piece starts on a grain and is not empty");
      for (int64_t i = begin; i < end; ++i) ++runs.at(i);
    });
    test::require(std::ranges::all_of(runs, [](const auto& times) { return times == 1; }), "each element runs once");
  });
}

TEST(ThreadPool, NestedAndConcurrentLoopsFinish) {
  std::atomic<int> good = 0;
  const auto nest = [&] {
    for (int i = 0; i < 50; ++i) parallel_for(3, 4, [&](int64_t /*i*/) { good += runs_each_once(3, 9) ? 1 : 0; });
  };
  std::thread other(nest);
  nest();
  other.join();
  EXPECT_EQ(good, 400);
}

TEST(ThreadPool, AnExceptionReachesTheCallerAndLeavesThePoolUsable) {
  for (int64_t bad = 0; bad < 12; ++bad) {
    const auto task = [&](int64_t i) {
      if (i == bad) fail("task {} failed", i);
    };
    EXPECT_ERROR(parallel_for(3, 12, task), "task " + std::to_string(bad) + " failed");
    EXPECT_TRUE(runs_each_once(3, 12));
  }
}

TEST(ThreadPool, AForkedChildGetsWorkersOfItsOwn) {
  meet();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    meet();
    _exit(runs_each_once(3, 100) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST(ThreadPool, CountsUsableCpus) {
  EXPECT_GE(available_cpus(), 1);
  EXPECT_LE(available_cpus(), std::thread::hardware_concurrency());
}

}  // namespace
}  // namespace milrun
