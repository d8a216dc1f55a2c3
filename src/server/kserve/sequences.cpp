#include "server/kserve/sequences.h"

namespace milrun::server {

TensorMap Sequences::States::predict(const Model& maker, const Model& model, const TensorMap& inputs,
                                     CallOptions options) {
  const std::vector<Feature>& tensors = model.function().states;
  if (tensors.empty()) return model.predict(inputs, options);
  if (!by_maker_.contains(&maker)) by_maker_.emplace(&maker, maker.make_state());
  State& state = by_maker_.at(&maker);
  for (const Feature& tensor : tensors) {
    const auto latest = latest_.find(tensor.name);
    if (latest != latest_.end() && latest->second != &maker)
      state.write(tensor.name, by_maker_.at(latest->second).read(tensor.name));
  }
  options.state = &state;
  TensorMap outputs = model.predict(inputs, options);
  for (const Feature& tensor : tensors) latest_[tensor.name] = &maker;
  return outputs;
}

TensorMap Sequences::predict(const Call& call, const Model& model, const TensorMap& inputs,
                             const CallOptions& options) {
  const auto entry = acquire(call);
  std::optional<States>& kept = entry->second.states;
  TensorMap outputs;
  try {
    States fresh;
    outputs = (call.starts ? fresh : *kept).predict(*call.state_maker, model, inputs, options);
    if (call.starts) kept = std::move(fresh);
  } catch (...) {
    release(entry, !kept);
    throw;
  }
  release(entry, call.ends);
  return outputs;
}

Sequences::Map::iterator Sequences::acquire(const Call& call) {
  expire();
  const std::lock_guard lock(mutex_);
  auto entry = sequences_.find({call.model, call.id});
  if (entry == sequences_.end()) {
    if (!call.starts) {
      refuse(kBadRequest,
             "there is no sequence {}: it has ended, has been idle for over {:g} s, or had no 'sequence_start'",
             call.id, lifetime_.count());
    }
    if (sequences_.size() >= limit_) {
      refuse(kTooManyRequests, "the server keeps at most {} sequences; end one with 'sequence_end'", limit_);
    }
    entry = sequences_.try_emplace({call.model, call.id}).first;
  }
  // Requests on two connections have no defined order, so queueing this one would hide a race in the client.
  if (std::exchange(entry->second.is_in_use, true)) {
    refuse(kConflict, "sequence {} has a request running; wait for its answer before sending the next", call.id);
  }
  return entry;
}

void Sequences::release(Map::iterator entry, bool ends) {
  const std::lock_guard lock(mutex_);
  entry->second.is_in_use = false;
  entry->second.last_used = Clock::now();
  if (ends) sequences_.erase(entry);
}

void Sequences::expire() {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  std::erase_if(sequences_,
                [&](const auto& entry) { return !entry.second.is_in_use && now - entry.second.last_used > lifetime_; });
}

size_t Sequences::size() const {
  const std::lock_guard lock(mutex_);
  return sequences_.size();
}

}  // namespace milrun::server
