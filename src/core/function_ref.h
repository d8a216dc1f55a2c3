#pragma once

#include <type_traits>
#include <utility>

namespace milrun {

template <class Signature>
class FunctionRef;

/// A callable that is borrowed for the length of one call, and so never allocates.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class Callable>
    requires(!std::is_same_v<Callable, FunctionRef> && std::is_invocable_r_v<Result, const Callable&, Args...>)
  FunctionRef(const Callable& callable)  // NOLINT(google-explicit-constructor)
      : object_(&callable), invoke_([](const void* object, Args... args) -> Result {
          return (*static_cast<const Callable*>(object))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return invoke_(object_, std::forward<Args>(args)...); }

 private:
  const void* object_;
  Result (*invoke_)(const void*, Args...);
};

}  // namespace milrun
