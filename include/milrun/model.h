#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "milrun/device.h"
#include "milrun/info.h"
#include "milrun/tensor.h"

namespace milrun {

namespace runtime {
class Profiler;
}

enum class Precision : std::uint8_t {
  kAuto,  ///< The fastest method that is as accurate as the program's declared types.
  kFp32,  ///< fp32 arithmetic throughout.
  kInt8,  ///< Activations may be rounded to 8 bits.
  kFp16,  ///< Every fp16-typed result is rounded, and overflows, as declared.
};

/// Reads "auto", "fp32", "int8" or "fp16".
MILRUN_API Precision parse_precision(std::string_view name);

struct Options {
  std::string function;  ///< Empty means the model's default.
  Precision precision = Precision::kAuto;
  int threads = 0;       ///< 0 means as many as the process may use.
  bool optimize = true;  ///< False runs the program op by op, as written, in fp32.
  /// Invents the weights, so that a program without a weight file runs. The outputs then mean nothing.
  bool random_weights = false;
  std::uint64_t seed = 0;  ///< For random weights.
  /// Inner tensors to return after the outputs: names, or patterns with `*`, `?` and `[]`. Each must match one.
  std::vector<std::string> taps;
  /// "cpu", "gpu" for the best real GPU, or a device of list_devices, such as "vulkan:0".
  std::string device = "cpu";
};

/// The tensors that a stateful model keeps between calls. It belongs to one caller at a time; copies are independent.
class MILRUN_API State {
 public:
  State(const State& other);
  State(State&& other) noexcept;
  State& operator=(const State& other);
  State& operator=(State&& other) noexcept;
  ~State();

  std::vector<std::string> names() const;
  /// A copy of one tensor, in its declared type.
  Tensor read(std::string_view name) const;
  /// Replaces one tensor. `value` must have the declared shape, and is converted to the declared type.
  void write(std::string_view name, const Tensor& value);
  /// Sets every tensor to zero.
  void reset();

 private:
  friend class Model;
  struct Impl;
  explicit State(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

/// The indices from `begin` up to `end` along one axis of an output or a state. By default, the whole tensor.
/// As in a Python slice, negative ones count from the end, and the range is clipped to the axis.
struct Region {
  std::string name;
  int axis = 0;  ///< A negative one counts from the last.
  std::int64_t begin = 0;
  std::int64_t end = INT64_MAX;
};

struct CallOptions {
  /// Required if the function has state. A call that fails or is cancelled leaves it unchanged.
  State* state = nullptr;
  /// Asked between steps and during long ones, on the calling thread. If it returns true, the call throws
  /// Error::Kind::kCancelled.
  std::function<bool()> cancelled;
  /// What the caller will never read. It is left unspecified, and work that reaches nothing else may be skipped.
  std::vector<Region> unread;
  /// If positive, a call that has run for longer throws Error::Kind::kCancelled. It is checked when `cancelled` would
  /// be.
  double timeout_seconds = 0;
};

/// One function of a model, ready to run. It is immutable: any number of threads may call it, and copies are cheap.
class MILRUN_API Model {
 public:
  explicit Model(const std::filesystem::path& path, const Options& options = {});

  /// Another function of the same model, with the same options and sharing the same weights.
  Model with_function(const std::string& name) const;

  /// This model with some inputs fixed: `predict` takes only the others, and work that depends on nothing else is done
  /// once. The tensors are copied. Its `function()` lists only the other inputs.
  Model with_bound_inputs(const TensorMap& inputs) const;

  const ModelInfo& info() const;
  const FunctionInfo& function() const;
  int threads() const;
  /// "cpu", or the id of the device, such as "vulkan:0".
  std::string device() const;

  /// A state of zeros.
  State make_state() const;

  /// Converts each input to its declared type, and returns the outputs in their declared order and types.
  TensorMap predict(const TensorMap& inputs, const CallOptions& options = {}) const;

  /// `given`, with seeded values for the inputs that it lacks. Those that serve as indices are in range.
  /// They have the shape in `shapes`, or else the default one.
  TensorMap with_random_inputs(TensorMap given, std::uint64_t seed = 0,
                               const std::map<std::string, std::vector<std::int64_t>>& shapes = {}) const;

 private:
  friend class runtime::Profiler;
  struct Impl;
  explicit Model(std::shared_ptr<const Impl> impl);
  TensorMap call(const TensorMap& inputs, const CallOptions& options, runtime::Profiler* profiler) const;
  std::shared_ptr<const Impl> impl_;
};

/// Describes a model without planning it. This needs no weights, and works when milrun lacks some of the ops.
MILRUN_API ModelInfo inspect(const std::filesystem::path& path);

/// The instruction set that the kernels use on this CPU, such as "AVX2".
MILRUN_API std::string_view instruction_set();

MILRUN_API std::string_view version();

}  // namespace milrun
