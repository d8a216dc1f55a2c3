// The pool runs one loop at a time. The caller gives each worker a contiguous share of the tasks, invites it by an
// atomic status, and works too. A thread that finishes its share takes tasks from the others'. Between loops a worker
// spins for kSpinTime, and then sleeps. Nothing takes a lock, so `fork` is safe at any moment.
#include "core/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>
#include <fstream>
#include <string>
#include <thread>

#include "core/cgroup.h"
#include "core/checked.h"
#include "core/cpu_claim.h"
#include "core/stop_check.h"

namespace milrun {
namespace {

/// Longer than the serial gaps inside a call, and short enough that an idle process uses no CPU to speak of. If workers
/// slept at once, MiniLM would take 13% longer, and a decode step of SmolLM2 16%.
constexpr std::chrono::microseconds kSpinTime{300};

void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Waits for `done()` without sleeping. Returns false if that takes longer than kSpinTime.
template <class Condition>
bool spin_until(const Condition& done) {
  constexpr int kPausesPerClockRead = 64;
  if (done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < kPausesPerClockRead; ++i) {
      if (done()) return true;
      if (idle_work == nullptr || !idle_work()) pause();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

class Pool {
 public:
  /// Returns false, with nothing done, if another loop has the pool.
  bool try_run(int threads, int64_t count, FunctionRef<void(int64_t)> task) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    threads = start_workers(threads);
    job_.task = &task;
    job_.threads = threads;
    // With one shared counter in place of these shares, a decode step of SmolLM2 takes 17% longer.
    for (int i = 0; i < threads; ++i) {
      workers_[i].next.store(count * i / threads, std::memory_order_relaxed);
      workers_[i].end = count * (i + 1) / threads;
    }
    for (int i = 1; i < threads; ++i) invite(workers_[i]);
    work(0);
    for (int i = 1; i < threads; ++i) dismiss(workers_[i]);

    const std::exception_ptr error = std::exchange(error_, nullptr);
    if (error) failed_.store(false, std::memory_order_relaxed);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  enum Status : int { kIdle, kAsleep, kInvited, kWorking };

  /// A thread's share of the tasks and its status, which move between cores as one cache line. Worker 0 is the caller.
  struct alignas(128) Worker {
    std::atomic<int> status = kIdle;
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  struct alignas(128) Job {
    const FunctionRef<void(int64_t)>* task = nullptr;
    int threads = 0;
  };

  /// Returns how many threads there are to use, which is fewer than asked if the system refuses more.
  int start_workers(int threads) {
    if (threads <= started_) return threads;
    // Signals are for the application's threads.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    try {
      for (; started_ < threads; ++started_) std::thread([this, index = started_] { serve(index); }).detach();
    } catch (const std::exception&) {
      threads = started_;
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    return threads;
  }

  static void invite(Worker& worker) {
    if (worker.status.exchange(kInvited) == kAsleep) worker.status.notify_one();
  }

  /// Withdraws an invitation that was never taken up, so that a sleeping or preempted worker costs no wait.
  void dismiss(Worker& worker) {
    int status = kInvited;
    if (worker.status.load(std::memory_order_acquire) == kInvited &&
        worker.status.compare_exchange_strong(status, kIdle)) {
      return;
    }
    const auto finished = [&] { return worker.status.load(std::memory_order_acquire) != kWorking; };
    if (spin_until(finished)) return;
    while (!finished()) {
      std::this_thread::yield();
      if (!failed_.load(std::memory_order_relaxed)) keeping_error(StopCheck::poll);
    }
  }

  [[noreturn]] void serve(int index) {
    std::atomic<int>& status = workers_[index].status;
    const auto follow_others = [this] {
      if (failed_.load(std::memory_order_relaxed)) throw std::exception();
    };
    const StopCheck stop_check(follow_others);
    for (;;) {
      if (!spin_until([&] { return status.load(std::memory_order_relaxed) == kInvited; })) {
        int idle = kIdle;
        if (status.compare_exchange_strong(idle, kAsleep)) status.wait(kAsleep);
      }
      int invited = kInvited;
      if (!status.compare_exchange_strong(invited, kWorking)) continue;
      work(index);
      status.store(kIdle, std::memory_order_release);
    }
  }

  void work(int index) {
    keeping_error([&] {
      for (int i = 0; i < job_.threads; ++i) {
        Worker& worker = workers_[(index + i) % job_.threads];
        while (worker.next.load(std::memory_order_relaxed) < worker.end) {
          StopCheck::poll();
          const int64_t task = worker.next.fetch_add(1, std::memory_order_relaxed);
          if (task < worker.end) (*job_.task)(task);
        }
      }
    });
  }

  /// Keeps the first exception of a loop.
  template <class Action>
  void keeping_error(const Action& action) {
    try {
      action();
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  Job job_;
  std::array<Worker, kMaxThreads> workers_;
  std::atomic<bool> busy_ = false;
  std::atomic<bool> failed_ = false;
  int started_ = 1;
  std::exception_ptr error_;
};

// Never destroyed, because its workers run until the process ends. A forked child has none of them, and starts anew.
std::atomic<Pool*> current_pool = nullptr;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { current_pool.store(nullptr); });

Pool& pool() {
  Pool* existing = current_pool.load(std::memory_order_acquire);
  if (existing != nullptr) return *existing;
  auto fresh = std::make_unique<Pool>();
  return current_pool.compare_exchange_strong(existing, fresh.get()) ? *fresh.release() : *existing;
}

/// The CPUs that a cgroup folder's quota is worth, or kMaxThreads if it sets none.
int64_t quota_in(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : kMaxThreads;
}

int64_t cgroup_quota() {
  int64_t cpus = kMaxThreads;
  for (const std::string& folder : cgroup_folders("cpu")) cpus = std::min(cpus, quota_in(folder));
  return cpus;
}

}  // namespace

void parallel_for(int threads, int64_t count, FunctionRef<void(int64_t)> task) {
  threads = static_cast<int>(std::min<int64_t>({threads - CpuClaim::others(), count, kMaxThreads}));
  if (threads > 1 && pool().try_run(threads, count, task)) return;
  for (int64_t i = 0; i < count; ++i) {
    StopCheck::poll();
    task(i);
  }
}

void parallel_ranges(int threads, int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> task) {
  constexpr int64_t kPiecesPerThread = 4;
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  const int64_t grains = ceil_div(count, grain);
  if (threads <= 1 || count < 2 * grain) {
    StopCheck::poll();
    task(0, count);
    return;
  }
  int64_t pieces = std::min(grains, threads * kPiecesPerThread);
  if (pieces > threads) pieces -= pieces % threads;
  parallel_for(threads, pieces, [&](int64_t piece) {
    task(grains * piece / pieces * grain, std::min(count, grains * (piece + 1) / pieces * grain));
  });
}

int available_cpus() {
  cpu_set_t mask;
  const int64_t allowed =
      sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : std::thread::hardware_concurrency();
  return static_cast<int>(std::max<int64_t>(1, std::min(allowed, cgroup_quota())));
}

}  // namespace milrun
