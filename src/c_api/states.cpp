#include "c_api/handles.h"
#include "core/strided_arrays.h"

using namespace milrun;
using namespace milrun::c_api;

milrun_error* milrun_state_create(const milrun_model* model, milrun_state** state) {
  return create(state, [&] { return required(model, "model")->model.make_state(); });
}

milrun_error* milrun_state_copy(const milrun_state* state, milrun_state** copy) {
  return create(copy, [&] { return required(state, "state")->state; });
}

void milrun_state_free(milrun_state* state) { delete state; }

milrun_error* milrun_state_reset(milrun_state* state) {
  return guarded([&] { required(state, "state")->state.reset(); });
}

milrun_error* milrun_state_read(const milrun_state* state, const char* name, const milrun_array_layout* layout,
                                void* data, size_t size) {
  return guarded_at("reading", name,
                    [&] { copy_to_array(required(state, "state")->state.read(name), to_layout(layout), data, size); });
}

milrun_error* milrun_state_write(milrun_state* state, const char* name, const milrun_array_layout* layout,
                                 const void* data, size_t size) {
  return guarded_at("writing", name,
                    [&] { required(state, "state")->state.write(name, view_array(to_layout(layout), data, size)); });
}
