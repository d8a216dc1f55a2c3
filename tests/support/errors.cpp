#include "support/errors.h"

#include "milrun/error.h"

namespace milrun::test {

std::string error_of(FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace milrun::test
