// Tensors in requests and responses: as JSON, or as binary data after it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "milrun/info.h"
#include "milrun/tensor.h"
#include "server/http.h"
#include "server/json.h"

namespace milrun::server::kserve {

/// The protocol's spelling, such as "FP16".
std::string_view datatype_name(DType dtype);

std::string json_shape(const std::vector<std::int64_t>& shape);

/// -1 for each dimension that may vary.
std::vector<std::int64_t> shape_pattern(const Feature& feature);

/// The JSON that a raw request leaves out. Its `size` bytes are the function's only input.
std::string raw_request_json(const FunctionInfo& function, size_t size);

/// Those of a request, an input or an output; an empty object if it has none.
const Json& parameters_of(const Json& object);

/// Takes the input's binary data, if it has some, off the front of `binary`. One element of BYTES goes to `read_bytes`.
/// The tensor may point into `input`.
Tensor read_tensor(const Json& input, std::string_view& binary, FunctionRef<Tensor(std::string_view)> read_bytes);

class OutputWriter {
 public:
  /// `members` are those that the response has beside its outputs.
  explicit OutputWriter(std::string_view members) : json_(fmt::format(R"({{{},"outputs":[)", members)) {}

  void add(std::string_view name, const Tensor& tensor, bool is_binary);
  void add(std::string_view name, const std::vector<std::int64_t>& shape, const std::vector<std::string>& strings,
           bool is_binary);

  Response finish() &&;

 private:
  void begin(std::string_view name, DType dtype, const std::vector<std::int64_t>& shape);
  void end_with_binary(std::string_view bytes);

  std::string json_;
  std::string binary_;
  bool has_binary_ = false;
};

}  // namespace milrun::server::kserve
