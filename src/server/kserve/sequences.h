// The states that the server keeps for its clients between requests.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "server/base/http.h"
#include "server/base/settings.h"

namespace milrun::server {

/// Any thread may call it.
class Sequences {
 public:
  struct Call {
    std::string_view model;  ///< Its served name. All its functions share a sequence.
    std::string id;
    bool starts = false;
    bool ends = false;
    const Model* state_maker = nullptr;  ///< A function that has all the states of the one called.
  };

  Sequences(size_t limit, Seconds lifetime) : limit_(limit), lifetime_(lifetime) {}

  /// Calls the model on the sequence's state. If that fails, the sequence neither starts, moves on nor ends.
  TensorMap predict(const Call& call, const Model& model, const TensorMap& inputs, const CallOptions& options);

  /// Forgets those that have been idle for too long.
  void expire();
  size_t size() const;

 private:
  /// A State has the tensors of one function, so there are several where no function has them all.
  class States {
   public:
    TensorMap predict(const Model& maker, const Model& model, const TensorMap& inputs, CallOptions options);

   private:
    std::map<const Model*, State> by_maker_;
    std::map<std::string, const Model*> latest_;  ///< Which of them has the latest value of each tensor.
  };

  struct Sequence {
    std::optional<States> states;  ///< Empty until its first call succeeds.
    Clock::time_point last_used;
    bool is_in_use = false;
  };
  using Map = std::map<std::pair<std::string_view, std::string>, Sequence>;

  Map::iterator acquire(const Call& call);
  void release(Map::iterator entry, bool ends);

  const size_t limit_;
  const Seconds lifetime_;
  mutable std::mutex mutex_;
  Map sequences_;
};

}  // namespace milrun::server
