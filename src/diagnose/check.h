// Runs a model in fp16 beside fp32, and reports what fp16 breaks.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "diagnose/report.h"
#include "diagnose/runner.h"

namespace milrun::diagnose {

struct CheckOptions {
  /// What the states hold before the first call; zeros for those left out. Each call goes on from the one before.
  TensorMap state;
  /// An output that is less accurate than this is a fault.
  double min_snr_db = 10;
  /// Maps a tensor's name to its module in the source model. It overrides the scopes that are guessed from weights'
  /// names.
  std::map<std::string, std::string> scopes;
  std::function<bool()> cancelled;
  Progress progress;
};

/// It is immutable: any number of threads may use it.
class Checker {
 public:
  /// Of `options`, it reads the function, the threads and the random weights.
  Checker(const std::filesystem::path& path, const Options& options);

  Report check(const Samples& samples, const CheckOptions& options) const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace milrun::diagnose
