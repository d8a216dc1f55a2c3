// What the functions of the C API share.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "core/function_ref.h"
#include "milrun/buffers.h"
#include "milrun/c_api.h"
#include "milrun/model.h"

// NOLINTBEGIN(readability-identifier-naming): the C API names them.
struct milrun_model {
  milrun::Model model;
  std::string device = model.device();  ///< Kept, since the caller gets a pointer to it.
};

struct milrun_state {
  milrun::State state;
};
// NOLINTEND(readability-identifier-naming)

namespace milrun::c_api {

/// Runs `action`, and turns whatever it throws into an error object.
milrun_error* guarded(FunctionRef<void()> action) noexcept;

/// `name` is the parameter's.
template <class T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail_input("the argument '{}' is null", name);
  return pointer;
}

/// Makes a handle around what `make` returns.
template <class Handle, class Make>
milrun_error* create(Handle** handle, const Make& make) {
  return guarded([&] {
    if (handle == nullptr) fail_input("the place for the new handle is null");
    *handle = nullptr;
    *handle = new Handle{make()};
  });
}

/// As `guarded`, with "role 'name': " before the message.
milrun_error* guarded_at(std::string_view role, const char* name, FunctionRef<void()> action) noexcept;

ArrayLayout to_layout(const milrun_array_layout* layout);
PixelLayout to_layout(const milrun_pixel_layout* layout);
/// The result points into `shape`.
milrun_array_layout dense_layout(DType dtype, const std::vector<std::int64_t>& shape) noexcept;

}  // namespace milrun::c_api
