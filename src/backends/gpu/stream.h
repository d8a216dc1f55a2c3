// The launches of a call. They gather until the CPU needs a result, and then go to the device together, as one run. A
// run that has the launches of an earlier one replays its recording, with new parameters.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/gpu/arena.h"
#include "backends/gpu/barriers.h"
#include "backends/gpu/lowered_step.h"
#include "backends/gpu/params.h"

namespace milrun::backends {

/// For one caller at a time. What it allocates must not outlive it.
class Stream {
 public:
  struct Download {
    Place from;
    std::span<std::byte> to;
  };

  struct Timing {
    int step;
    double seconds;
  };

  explicit Stream(Gpu& gpu) : gpu_(gpu), device_(gpu.device()) {}

  /// A range of the arena, which is free again once no place holds it.
  Place allocate(int64_t bytes);
  /// Copies the bytes now. Launches may only read them.
  Place send(std::span<const std::byte> bytes);

  /// `places` has one for each of the step's roles. Those of its scratch, tables and fault record are filled in here.
  void enqueue(const LoweredStep& lowered, std::span<Place> places, int step);
  /// Whether so much has gathered that it should run, even though no result is needed yet.
  bool is_full() const;
  /// Runs all that has gathered, and then the downloads. It returns the first index that was out of range, if one was.
  std::optional<Fault> run(std::span<const Download> downloads);
  /// Drops what has gathered.
  void discard();

  /// How many launches have ever been enqueued.
  std::uint64_t enqueued() const { return first_launch_ + commands_.launches.size(); }
  /// Until the next run: whether the launches that had been enqueued when `enqueued` gave that count ran to their end.
  bool has_completed(std::uint64_t count) const { return count <= completed_; }

  /// While it is on, each launch runs alone and is timed.
  void set_timed(bool is_timed) { commands_.is_timed = is_timed; }
  std::vector<Timing> take_timings() { return std::exchange(timings_, {}); }

 private:
  struct Relocation {
    size_t field;
    Allocation::Space space;
  };

  std::shared_ptr<Allocation> own(const Allocation& allocation);
  /// Makes sure of that size. It returns the memory that it replaced, if it did.
  std::unique_ptr<Memory> reserve(std::unique_ptr<Memory>& memory, int64_t bytes, Memory::Kind kind);
  void reserve_arena();
  std::byte* reserve_outgoing(int64_t bytes);
  void keep_inbox();
  void send_params();
  Recording& recording();

  Gpu& gpu_;
  Device& device_;

  Arena arena_;
  int64_t arena_peak_ = 0;
  /// How much of the arena holds values from earlier runs.
  int64_t arena_kept_ = 0;
  std::unique_ptr<Memory> arena_memory_;

  /// The fault record, what has been sent, and then the parameters. One copy takes them from `outgoing_` to `inbox_`.
  std::unique_ptr<Memory> outgoing_;
  std::unique_ptr<Memory> inbox_;
  int64_t inbox_used_ = kAlignment;
  std::vector<std::weak_ptr<Allocation>> sent_;
  std::unique_ptr<Memory> incoming_;

  Commands commands_;
  std::vector<std::byte> params_;
  std::vector<Relocation> relocations_;
  std::vector<int> steps_;  ///< By launch.
  Barriers barriers_;
  std::vector<TouchedRange> ranges_;
  std::uint64_t first_launch_ = 0;
  std::uint64_t completed_ = 0;
  std::vector<Timing> timings_;

  /// The one used last comes first.
  std::list<std::pair<Commands, std::unique_ptr<Recording>>> recordings_;
};

}  // namespace milrun::backends
