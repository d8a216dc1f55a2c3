// The launches that compute one step for one set of shapes. They name memory only by its role, so they serve every call
// that has those shapes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backends/gpu/gpu.h"
#include "core/tensor_ref.h"

namespace milrun::backends {

/// A tensor that a step's launches touch.
struct Role {
  enum class Kind : std::uint8_t {
    kOperand,
    kResult,
    kState,
    kScratch,
    kTable,  ///< Numbers that the CPU has worked out.
    kFault,  ///< The record of an index that is out of range.
  };

  Kind kind;
  std::int32_t value = 0;  ///< The id of an operand, a result or a state.
  std::int64_t bytes = 0;  ///< For kScratch.
  std::vector<Word> table;
};

/// One use of a tensor by a launch.
struct Access {
  int role;
  std::int64_t begin;  ///< In bytes from the tensor's first element.
  std::int64_t end;
  bool is_written;
  std::uint32_t field;  ///< Where in the parameters the address of `begin` goes.
};

struct LoweredLaunch {
  Launch launch;
  std::vector<std::byte> params;
  std::vector<Access> accesses;
};

/// Some elements of a state.
struct StateWindow : TensorType {
  Shape strides;
  std::int64_t first = 0;
};

struct LoweredStep {
  std::vector<Role> roles;
  std::vector<LoweredLaunch> launches;
  /// Whether two of its launches may write the same element.
  bool overwrites = false;
  /// What it changes of the state that is its first operand.
  std::optional<StateWindow> written;
  /// Its kernels, for the profile.
  std::string method;
};

/// Where a tensor's first element is.
struct Place {
  AllocationPtr allocation;
  std::int64_t offset = 0;  ///< In bytes.
};

}  // namespace milrun::backends
