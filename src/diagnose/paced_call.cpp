#include "diagnose/paced_call.h"

#include "core/start_thread.h"

namespace milrun::diagnose {

PacedCall::PacedCall(const Lane& lane, const std::vector<Tensor>& inputs, std::vector<StateBuffer>& states,
                     const std::function<bool()>& cancelled)
    : cancelled_(cancelled), thread_(start_thread<std::thread>([this, &lane, &inputs, &states] {
        try {
          wait_for_turn();
          outputs_ = lane.call(inputs, states, [this](Moment moment) {
            hand_back(moment);
            wait_for_turn();
          });
        } catch (...) {
          error_ = std::current_exception();
        }
        hand_back(std::nullopt);
      })) {}

PacedCall::~PacedCall() {
  {
    const std::lock_guard lock(mutex_);
    is_abandoned_ = true;
  }
  turn_changed_.notify_one();
  thread_.join();
}

void PacedCall::wait_for_turn() {
  std::unique_lock lock(mutex_);
  turn_changed_.wait(lock, [this] { return has_turn_ || is_abandoned_; });
  if (is_abandoned_) throw Abandoned{};
}

void PacedCall::hand_back(std::optional<Moment> moment) {
  {
    const std::lock_guard lock(mutex_);
    moment_ = moment;
    has_ended_ = !moment;
    has_turn_ = false;
  }
  turn_changed_.notify_one();
}

std::optional<Moment> PacedCall::next() {
  if (cancelled_ && cancelled_()) throw Error(Error::Kind::kCancelled, "the call was cancelled");
  std::unique_lock lock(mutex_);
  if (has_ended_) return std::nullopt;
  has_turn_ = true;
  turn_changed_.notify_one();
  turn_changed_.wait(lock, [this] { return !has_turn_; });
  return moment_;
}

TensorMap PacedCall::finish() {
  while (next()) {
  }
  if (error_) std::rethrow_exception(error_);
  return outputs_;
}

}  // namespace milrun::diagnose
