// Prefill and decode steps on a model that keeps its KV cache in state.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "milrun/model.h"

namespace milrun::tasks {

/// A decoder that keeps its keys and values in state. It takes ids [1, Q] and an additive mask [1, 1, Q, E], whose
/// shape says that the new tokens go to the slots from E - Q up to E.
class LanguageModel {
 public:
  /// Throws, saying what differs, if the function is not of that form.
  static void check_interface(const FunctionInfo& function);

  /// `window` is how many tokens a sliding mask shows. It may be 0 if the model has no such input.
  LanguageModel(Model model, std::int64_t window);

  State make_state() const { return model_.make_state(); }
  /// The most tokens that the state holds.
  std::int64_t context() const { return context_; }
  /// How many tokens it scores; negative if that is known only after a call.
  std::int64_t vocabulary() const { return vocabulary_; }

  /// Appends tokens to the `past` ones in the state, and returns the logits for the one after them.
  std::vector<float> extend(std::span<const std::int32_t> ids, std::int64_t past, State& state,
                            const std::function<bool()>& cancelled) const;

 private:
  TensorMap inputs_for(std::span<const std::int32_t> ids, std::int64_t past) const;

  Model model_;
  std::int64_t window_;
  std::string logits_;
  std::int64_t context_ = INT32_MAX;
  std::int64_t chunk_ = 0;  ///< The most tokens in one call.
  std::int64_t vocabulary_ = -1;
  bool scores_each_row_ = false;
};

}  // namespace milrun::tasks
