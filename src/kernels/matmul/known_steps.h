#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "kernels/matrix.h"

namespace milrun::kernels {

/// The step of each block of each line of a weight that is rounded on every call. The first product to ask writes them
/// down, and later ones then round in one pass, with nothing to measure.
class KnownSteps {
 public:
  /// `cache` belongs to the weight in one format.
  KnownSteps(const DerivedCache& cache, int64_t count)
      : record_(cache.get<std::unique_ptr<Record>>([&] { return std::make_unique<Record>(count); }).get()) {
    status_ = record_->status.load(std::memory_order_acquire);
    is_writer_ = status_ == kEmpty && record_->status.compare_exchange_strong(status_, kBeingWritten);
  }
  KnownSteps(const KnownSteps&) = delete;
  KnownSteps& operator=(const KnownSteps&) = delete;
  ~KnownSteps() {
    if (is_writer_) record_->status.store(is_whole_ ? kWhole : kEmpty, std::memory_order_release);
  }

  /// [line, block]. Each is null unless this product is to use it.
  const float* to_read() const { return status_ == kWhole ? record_->steps.data() : nullptr; }
  float* to_write() const { return is_writer_ ? record_->steps.data() : nullptr; }

  void mark_whole() { is_whole_ = true; }

 private:
  enum Status : int { kEmpty, kBeingWritten, kWhole };

  struct Record {
    explicit Record(int64_t count) : steps(count) {}

    std::vector<float> steps;
    std::atomic<int> status = kEmpty;
  };

  Record* record_ = nullptr;
  int status_ = kEmpty;
  bool is_writer_ = false;
  bool is_whole_ = false;
};

}  // namespace milrun::kernels
