// Calls: the caller's buffers are bound by name, and read or written on each run.
#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "c_api/handles.h"
#include "core/pixel_buffers.h"
#include "core/strided_arrays.h"

using namespace milrun;
using namespace milrun::c_api;

struct milrun_call {  // NOLINT(readability-identifier-naming): the C API names it
  TensorMap read_inputs() const {
    TensorMap tensors;
    for (const auto& [name, read] : inputs) tensors.set(name, read());
    return tensors;
  }

  Model model;
  /// Each reads the caller's buffer anew on every run.
  std::map<std::string, std::function<Tensor()>> inputs;
  CallOptions options;
  TensorMap outputs;
};

namespace {

const Feature& feature_named(const std::vector<Feature>& features, std::string_view name) {
  const auto found = std::ranges::find(features, name, &Feature::name);
  if (found != features.end()) return *found;
  std::vector<std::string> names(features.size());
  std::ranges::transform(features, names.begin(), &Feature::name);
  fail_input("the model has none of that name; it has {}", quoted_list(names));
}

const Tensor& output_named(const milrun_call* call, std::string_view name) {
  if (required(call, "call")->outputs.empty()) fail_input("the call has not run, or its last run failed");
  return call->outputs.at(name);
}

}  // namespace

milrun_error* milrun_call_create(const milrun_model* model, milrun_call** call) {
  return create(call, [&] { return required(model, "model")->model; });
}

void milrun_call_free(milrun_call* call) { delete call; }

milrun_error* milrun_call_clear(milrun_call* call) {
  return guarded([&] { *call = {required(call, "call")->model}; });
}

milrun_error* milrun_call_set_input(milrun_call* call, const char* name, const milrun_array_layout* layout,
                                    const void* data, size_t size) {
  return guarded_at("input", name, [&] {
    feature_named(required(call, "call")->model.function().inputs, name);
    const ArrayLayout array = to_layout(layout);
    check_array(array, data, size);
    call->inputs.insert_or_assign(name, std::function<Tensor()>([=] { return view_array(array, data, size); }));
  });
}

milrun_error* milrun_call_set_image(milrun_call* call, const char* name, const milrun_pixel_layout* layout,
                                    const void* data, size_t size) {
  return guarded_at("input", name, [&] {
    const ColorLayout color = feature_named(required(call, "call")->model.function().inputs, name).color;
    const PixelLayout pixels = to_layout(layout);
    check_pixels(pixels, data, size, color);
    call->inputs.insert_or_assign(name,
                                  std::function<Tensor()>([=] { return from_pixels(pixels, data, size, color); }));
  });
}

milrun_error* milrun_call_add_unread(milrun_call* call, const char* name, int32_t axis, int64_t begin, int64_t end) {
  return guarded([&] { required(call, "call")->options.unread.push_back({required(name, "name"), axis, begin, end}); });
}

milrun_error* milrun_call_set_cancel(milrun_call* call, int32_t (*cancelled)(void* context), void* context) {
  return guarded([&] {
    required(call, "call")->options.cancelled = nullptr;
    if (cancelled != nullptr) call->options.cancelled = [=] { return cancelled(context) != 0; };
  });
}

milrun_error* milrun_call_set_timeout(milrun_call* call, double seconds) {
  return guarded([&] {
    if (!(seconds >= 0)) fail_input("the timeout is {}; expected a positive number of seconds, or 0 for none", seconds);
    required(call, "call")->options.timeout_seconds = seconds;
  });
}

milrun_error* milrun_call_run(milrun_call* call, milrun_state* state) {
  return guarded([&] {
    required(call, "call")->outputs = {};
    call->options.state = state != nullptr ? &state->state : nullptr;
    call->outputs = call->model.predict(call->read_inputs(), call->options);
  });
}

const char* milrun_call_get_output_name(const milrun_call* call, size_t index) {
  return call != nullptr && index < call->outputs.size() ? call->outputs.begin()[index].first.c_str() : nullptr;
}

milrun_error* milrun_call_get_output_layout(const milrun_call* call, const char* name, milrun_array_layout* layout) {
  return guarded_at("output", name, [&] {
    const Tensor& output = output_named(call, name);
    *required(layout, "layout") = dense_layout(output.dtype(), output.shape());
  });
}

milrun_error* milrun_call_read_output(const milrun_call* call, const char* name, const milrun_array_layout* layout,
                                      void* data, size_t size) {
  return guarded_at("output", name, [&] { copy_to_array(output_named(call, name), to_layout(layout), data, size); });
}

milrun_error* milrun_call_read_image(const milrun_call* call, const char* name, const milrun_pixel_layout* layout,
                                     void* data, size_t size) {
  return guarded_at("output", name, [&] {
    const Tensor& image = output_named(call, name);
    copy_to_pixels(image, feature_named(call->model.function().outputs, name).color, to_layout(layout), data, size);
  });
}

milrun_error* milrun_call_bind_inputs(const milrun_call* call, milrun_model** bound) {
  return create(bound, [&] {
    required(call, "call");
    return call->model.with_bound_inputs(call->read_inputs());
  });
}
