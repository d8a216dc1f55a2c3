#include "backends/gpu/stream.h"

#include <algorithm>
#include <cstring>

namespace milrun::backends {
namespace {

using Space = Allocation::Space;

/// Copies are rounded up to this, so that a sequence that grows by a token still replays its recording.
constexpr int64_t kCopyGrain = 4096;
constexpr size_t kMostRecordings = 64;
// Only a loop reaches these two.
constexpr size_t kMostLaunches = 8192;
constexpr int64_t kMostInboxBytes = 256 << 20;

/// A size that has grown once is likely to grow again, so it gets a quarter more if the device has that.
std::unique_ptr<Memory> allocate_amply(Device& device, int64_t bytes, bool has_grown, Memory::Kind kind) {
  constexpr int64_t kGrain = 16 * kCopyGrain;
  try {
    if (has_grown) return device.allocate(round_up(bytes + bytes / 4, kGrain), kind);
  } catch (const Error&) {
    device.check_usable();
  }
  return device.allocate(round_up(bytes + 1, kGrain), kind);
}

void add_to_address(std::byte* field, std::uint64_t addend) {
  std::uint64_t address = 0;
  std::memcpy(&address, field, sizeof(address));
  address += addend;
  std::memcpy(field, &address, sizeof(address));
}

}  // namespace

std::shared_ptr<Allocation> Stream::own(const Allocation& allocation) {
  return {new Allocation(allocation), [this](const Allocation* unused) {
            if (unused->space == Space::kArena) arena_.give_back(static_cast<int64_t>(unused->start), unused->bytes);
            delete unused;
          }};
}

Place Stream::allocate(int64_t bytes) {
  bytes = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  const auto start = static_cast<std::uint64_t>(arena_.take(bytes));
  arena_peak_ = std::max(arena_peak_, arena_.top());
  return {own({.space = Space::kArena, .start = start, .bytes = bytes})};
}

std::unique_ptr<Memory> Stream::reserve(std::unique_ptr<Memory>& memory, int64_t bytes, Memory::Kind kind) {
  if (memory && memory->bytes >= bytes) return nullptr;
  recordings_.clear();
  return std::exchange(memory, allocate_amply(device_, bytes, memory != nullptr, kind));
}

void Stream::reserve_arena() {
  if (arena_memory_ && arena_memory_->bytes >= arena_peak_) return;
  recordings_.clear();
  const bool has_grown = arena_memory_ != nullptr;
  if (arena_kept_ == 0) arena_memory_.reset();
  std::unique_ptr<Memory> larger = allocate_amply(device_, arena_peak_, has_grown, Memory::Kind::kDevice);
  // The old values must outlast a failure here, since a failed call restores its states from them.
  if (arena_kept_ > 0) gpu_.copy({.from = arena_memory_.get(), .to = larger.get(), .bytes = arena_kept_});
  arena_memory_ = std::move(larger);
}

std::byte* Stream::reserve_outgoing(int64_t bytes) {
  const std::unique_ptr<Memory> smaller = reserve(outgoing_, checked_add(inbox_used_, bytes), Memory::Kind::kStaging);
  if (smaller) std::copy_n(smaller->mapped, inbox_used_, outgoing_->mapped);
  return outgoing_->mapped + std::exchange(inbox_used_, inbox_used_ + bytes);
}

Place Stream::send(std::span<const std::byte> bytes) {
  const auto start = static_cast<std::uint64_t>(inbox_used_);
  const int64_t size = round_up(std::max<int64_t>(std::ssize(bytes), 1), kAlignment);
  std::ranges::copy(bytes, reserve_outgoing(size));
  const std::shared_ptr<Allocation> allocation = own({.space = Space::kInbox, .start = start, .bytes = size});
  sent_.push_back(allocation);
  return {allocation};
}

void Stream::enqueue(const LoweredStep& lowered, std::span<Place> places, int step) {
  for (size_t i = 0; i < places.size(); ++i) {
    const Role& role = lowered.roles[i];
    if (role.kind == Role::Kind::kScratch) places[i] = allocate(role.bytes);
    if (role.kind == Role::Kind::kTable) places[i] = send(std::as_bytes(std::span(role.table)));
    if (role.kind == Role::Kind::kFault) places[i] = {own({.space = Space::kInbox})};
  }
  const std::uint64_t team = lowered.overwrites ? 0 : enqueued() + 1;
  for (const LoweredLaunch& lowered_launch : lowered.launches) {
    const size_t first = params_.size();
    params_.resize(first + round_up(std::ssize(lowered_launch.params), kAlignment));
    std::ranges::copy(lowered_launch.params, &params_[first]);
    ranges_.clear();
    for (const Access& access : lowered_launch.accesses) {
      const auto& [allocation, offset] = places[access.role];
      const std::uint64_t start = allocation->start + offset;
      add_to_address(&params_[first + access.field], start + access.begin);
      if (allocation->space != Space::kFixed) relocations_.push_back({first + access.field, allocation->space});
      ranges_.push_back({allocation->space, start + access.begin, start + access.end, access.is_written, team});
    }
    Launch& launch = commands_.launches.emplace_back(lowered_launch.launch);
    launch.params_offset = static_cast<std::uint32_t>(first);
    launch.waits = barriers_.must_wait(ranges_);
    steps_.push_back(step);
  }
}

bool Stream::is_full() const { return commands_.launches.size() > kMostLaunches || inbox_used_ > kMostInboxBytes; }

/// The next run overwrites the inbox, so what is still held there moves to the arena at the end of this one.
void Stream::keep_inbox() {
  for (const std::weak_ptr<Allocation>& sent : sent_) {
    const std::shared_ptr<Allocation> allocation = sent.lock();
    if (!allocation) continue;
    const int64_t start = arena_.take(allocation->bytes);
    arena_peak_ = std::max(arena_peak_, arena_.top());
    commands_.after.push_back(
        {.from_offset = static_cast<int64_t>(allocation->start), .to_offset = start, .bytes = allocation->bytes});
    allocation->space = Space::kArena;
    allocation->start = start;
  }
}

void Stream::send_params() {
  const int64_t first = round_up(inbox_used_, kCopyGrain);
  const int64_t end = round_up(first + std::ssize(params_) + kMostParamsBytes, kCopyGrain);
  reserve_outgoing(end - inbox_used_);
  reserve(inbox_, end, Memory::Kind::kDevice);
  for (const auto& [field, space] : relocations_)
    add_to_address(&params_[field], (space == Space::kArena ? arena_memory_ : inbox_)->address);
  std::fill_n(outgoing_->mapped, sizeof(Fault), std::byte{0});
  std::ranges::copy(params_, outgoing_->mapped + first);
  for (Launch& launch : commands_.launches) launch.params_offset += first;
  commands_.params = inbox_.get();
  commands_.before.push_back({.from = outgoing_.get(), .to = inbox_.get(), .bytes = end});
}

Recording& Stream::recording() {
  const auto found = std::ranges::find_if(recordings_, [&](const auto& entry) { return entry.first == commands_; });
  if (found != recordings_.end()) {
    recordings_.splice(recordings_.begin(), recordings_, found);
  } else {
    if (recordings_.size() == kMostRecordings) recordings_.pop_back();
    recordings_.emplace_front(commands_, device_.record(commands_));
  }
  return *recordings_.front().second;
}

std::optional<Fault> Stream::run(std::span<const Download> downloads) {
  if (commands_.launches.empty() && downloads.empty()) return std::nullopt;
  // The places of the downloads as they are during this run. The fault record comes first.
  std::vector<std::pair<Space, Copy>> incoming{{Space::kInbox, {.bytes = sizeof(Fault)}}};
  int64_t incoming_bytes = kAlignment;
  for (const auto& [from, to] : downloads) {
    const auto first = static_cast<int64_t>(from.allocation->start) + from.offset;
    const int64_t bytes = std::min(round_up(std::ssize(to), kAlignment), from.allocation->bytes - from.offset);
    incoming.push_back({from.allocation->space, {.from_offset = first, .to_offset = incoming_bytes, .bytes = bytes}});
    incoming_bytes += round_up(bytes, kAlignment);
  }
  keep_inbox();
  reserve(incoming_, incoming_bytes, Memory::Kind::kStaging);
  reserve_arena();
  send_params();
  for (Copy& kept : commands_.after) std::tie(kept.from, kept.to) = std::pair(inbox_.get(), arena_memory_.get());
  for (auto [space, copy] : incoming) {
    copy.from = (space == Space::kArena ? arena_memory_ : inbox_).get();
    copy.to = incoming_.get();
    commands_.after.push_back(copy);
  }

  Recording& recorded = recording();
  size_t completed = 0;
  try {
    recorded.replay(completed);
  } catch (...) {
    completed_ = first_launch_ + completed;
    throw;
  }
  completed_ = enqueued();
  const std::vector<double> seconds = recorded.seconds();
  for (size_t i = 0; i < seconds.size(); ++i) timings_.push_back({steps_[i], seconds[i]});
  for (size_t i = 0; i < downloads.size(); ++i)
    std::copy_n(incoming_->mapped + incoming[i + 1].second.to_offset, downloads[i].to.size(), downloads[i].to.data());
  Fault fault{};
  std::memcpy(&fault, incoming_->mapped, sizeof(fault));
  discard();
  return fault.is_set != 0 ? std::optional(fault) : std::nullopt;
}

void Stream::discard() {
  first_launch_ = enqueued();
  commands_.before.clear();
  commands_.launches.clear();
  commands_.after.clear();
  params_.clear();
  relocations_.clear();
  steps_.clear();
  barriers_.clear();
  inbox_used_ = kAlignment;
  sent_.clear();
  arena_kept_ = arena_memory_ ? std::min(arena_.top(), arena_memory_->bytes) : 0;
  // What was dropped needs no memory, and the next run may be the one that restores the states after a lack of it.
  arena_peak_ = arena_kept_;
}

}  // namespace milrun::backends
