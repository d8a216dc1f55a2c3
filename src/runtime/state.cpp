#include "runtime/state.h"

#include <algorithm>

namespace milrun {

State::Impl::Use::Use(Impl* state) : state_(state) {
  if (state == nullptr) fail_input("the state has been moved from");
  if (state->is_in_use.exchange(true, std::memory_order_acquire))
    fail_input("the state is in use by another call; give each caller its own");
}

StateBuffer& State::Impl::at(std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail_input("the state has no tensor '{}'; it has {}", name, quoted_list(names));
  return buffers[found - names.begin()];
}

State::State(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

State::State(const State& other) : impl_(std::make_unique<Impl>()) {
  const Impl::Use source(other.impl_.get());
  impl_->names = source->names;
  impl_->charge = source->charge;
  for (StateBuffer& buffer : source->buffers) {
    buffer.fetch();
    impl_->buffers.emplace_back(buffer).leave_device();
  }
}

State& State::operator=(const State& other) {
  if (this != &other) *this = State(other);
  return *this;
}

State::State(State&& other) noexcept = default;
State& State::operator=(State&& other) noexcept = default;
State::~State() = default;

std::vector<std::string> State::names() const { return impl_ ? impl_->names : std::vector<std::string>(); }

Tensor State::read(std::string_view name) const {
  const Impl::Use state(impl_.get());
  StateBuffer& buffer = state->at(name);
  buffer.fetch();
  Tensor copy(buffer.type().dtype, buffer.type().shape.to_vector());
  std::copy_n(buffer.data(), buffer.size_bytes(), static_cast<std::byte*>(copy.data()));
  return copy;
}

void State::write(std::string_view name, const Tensor& value) {
  const Impl::Use state(impl_.get());
  StateBuffer& buffer = state->at(name);
  if (value.shape() != buffer.type().shape.to_vector()) {
    fail_input("state '{}' has shape {}; the model keeps {}", name, to_string(value.shape()), buffer.type().shape);
  }
  const Tensor converted = value.to(buffer.type().dtype);
  buffer.assign(converted.data());
}

void State::reset() {
  const Impl::Use state(impl_.get());
  for (StateBuffer& buffer : state->buffers) buffer.reset();
}

}  // namespace milrun
