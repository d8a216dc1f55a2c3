#include "kernels/matmul/read_ahead.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/thread_pool.h"

namespace milrun::kernels {
namespace {

/// Addresses are only ever prefetched, so it does no harm if their model has been closed.
class ReadAhead {
 public:
  /// Records that `share` followed the last one. Unless it has been prefetched, prefetching starts again after it.
  void note(std::span<const std::byte> share) {
    if (share.data() == last_) return;
    Link& link = link_of(last_);
    const bool was_foreseen = link.from == last_ && link.next.data() == share.data();
    link = {last_, share};
    last_ = share.data();
    ahead_ -= std::ssize(share);
    if (was_foreseen && ahead_ > 0) return;
    ahead_ = 0;
    fetching_ = share;
    done_ = std::ssize(share);
  }

  bool fetch_some() {
    constexpr std::int64_t kCacheLine = 64;
    constexpr std::int64_t kBytesAtOnce = 8 * kCacheLine;
    constexpr std::int64_t kMostAhead = 512 << 10;  // It has to stay in L2.
    if (ahead_ >= kMostAhead) return false;
    if (done_ == std::ssize(fetching_)) {
      const Link& link = link_of(fetching_.data());
      if (link.from != fetching_.data() || link.next.empty()) return false;
      fetching_ = link.next;
      done_ = 0;
    }
    const std::int64_t end = std::min(done_ + kBytesAtOnce, std::ssize(fetching_));
    for (std::int64_t byte = done_; byte < end; byte += kCacheLine) __builtin_prefetch(fetching_.data() + byte, 0, 2);
    ahead_ += end - done_;
    done_ = end;
    return true;
  }

 private:
  /// An entry of a hash table in which a collision overwrites: `next` was read after the share that starts at `from`.
  struct Link {
    const std::byte* from = nullptr;
    std::span<const std::byte> next;
  };

  static constexpr int kLinkBits = 12;

  Link& link_of(const std::byte* share) {
    constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    return links_[reinterpret_cast<std::uintptr_t>(share) * kGoldenRatio >> (64 - kLinkBits)];
  }

  std::vector<Link> links_ = std::vector<Link>(size_t{1} << kLinkBits);
  const std::byte* last_ = nullptr;
  std::span<const std::byte> fetching_;
  std::int64_t done_ = 0;   ///< The bytes of `fetching_` that are fetched.
  std::int64_t ahead_ = 0;  ///< The bytes that are fetched and not yet read.
};

/// A thread's ReadAhead, which is its idle work for as long as it lives.
class OwnReadAhead {
 public:
  OwnReadAhead() {
    idle_work = [] { return get().fetch_some(); };
  }
  OwnReadAhead(const OwnReadAhead&) = delete;
  OwnReadAhead& operator=(const OwnReadAhead&) = delete;
  ~OwnReadAhead() { idle_work = nullptr; }

  static ReadAhead& get() {
    thread_local OwnReadAhead own;
    return own.read_ahead_;
  }

 private:
  ReadAhead read_ahead_;
};

}  // namespace

void note_reading(std::span<const std::byte> share) {
  if (!share.empty()) OwnReadAhead::get().note(share);
}

}  // namespace milrun::kernels
