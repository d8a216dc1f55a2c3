#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "diagnose/lane.h"

namespace milrun::diagnose {

/// A call that takes one step each time it is asked to, so that another can run beside it and neither has to keep its
/// tensors. It has a thread only for the sake of a stack: it never runs while its owner does.
class PacedCall {
 public:
  /// The arguments must outlive it. `cancelled` is asked on the owner's thread.
  PacedCall(const Lane& lane, const std::vector<Tensor>& inputs, std::vector<StateBuffer>& states,
            const std::function<bool()>& cancelled);
  PacedCall(const PacedCall&) = delete;
  PacedCall& operator=(const PacedCall&) = delete;
  ~PacedCall();

  /// Nothing once the call has ended, or failed.
  std::optional<Moment> next();
  /// Runs the rest, and returns the outputs or throws the call's error.
  TensorMap finish();

 private:
  struct Abandoned {};

  /// On the call's thread. It throws Abandoned if the owner wants no more.
  void wait_for_turn();
  void hand_back(std::optional<Moment> moment);

  const std::function<bool()>& cancelled_;
  std::mutex mutex_;
  std::condition_variable turn_changed_;
  bool has_turn_ = false;
  bool has_ended_ = false;
  bool is_abandoned_ = false;
  std::optional<Moment> moment_;
  TensorMap outputs_;
  std::exception_ptr error_;
  std::thread thread_;
};

}  // namespace milrun::diagnose
