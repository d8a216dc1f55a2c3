#include <new>
#include <string>

#include "c_api/handles.h"
#include "core/memory.h"

struct milrun_error {  // NOLINT(readability-identifier-naming): the C API names it
  milrun_error_code code;
  std::string message;
};

namespace milrun::c_api {
namespace {

/// For when not even an error can be allocated. The message is short enough to need no memory.
milrun_error out_of_memory{MILRUN_ERROR_ENVIRONMENT, "out of memory"};

milrun_error_code code_of(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::kModel:
      return MILRUN_ERROR_MODEL;
    case Error::Kind::kInput:
      return MILRUN_ERROR_INPUT;
    case Error::Kind::kEnvironment:
      return MILRUN_ERROR_ENVIRONMENT;
    case Error::Kind::kCancelled:
      return MILRUN_ERROR_CANCELLED;
  }
  return MILRUN_ERROR_INTERNAL;
}

milrun_error* make_error(milrun_error_code code, const char* message) noexcept {
  try {
    return new milrun_error{code, message};
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

}  // namespace

milrun_error* guarded(FunctionRef<void()> action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const Error& error) {
    return make_error(code_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return make_error(MILRUN_ERROR_ENVIRONMENT, out_of_memory_message().c_str());
  } catch (const std::exception& error) {
    return make_error(MILRUN_ERROR_INTERNAL, error.what());
  } catch (...) {
    return make_error(MILRUN_ERROR_INTERNAL, "an exception of an unknown type was thrown");
  }
}

milrun_error* guarded_at(std::string_view role, const char* name, FunctionRef<void()> action) noexcept {
  return guarded([&] {
    required(name, "name");
    try {
      action();
    } catch (const Error& error) {
      rethrow_at(fmt::format("{} '{}'", role, name), error);
    }
  });
}

}  // namespace milrun::c_api

milrun_error_code milrun_error_get_code(const milrun_error* error) { return error != nullptr ? error->code : 0; }

const char* milrun_error_get_message(const milrun_error* error) {
  return error != nullptr ? error->message.c_str() : "";
}

void milrun_error_free(milrun_error* error) {
  if (error != &milrun::c_api::out_of_memory) delete error;
}
