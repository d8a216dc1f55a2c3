// What the bindings share: values to and from Python, and calls that release the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <unistd.h>

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "milrun/device.h"
#include "milrun/info.h"
#include "milrun/tensor.h"
#include "tasks/hub/session.h"

namespace milrun::python {

namespace nb = nanobind;
using namespace nb::literals;

/// A Python string, also of bytes that are not UTF-8: names and messages can quote a damaged file.
inline nb::object to_text(std::string_view bytes) {
  PyObject* text = PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "backslashreplace");
  if (text == nullptr) throw nb::python_error();
  return nb::steal(text);
}

nb::list to_texts(const std::vector<std::string>& strings);

inline std::filesystem::path to_path(const nb::bytes& path) { return std::string(path.c_str(), path.size()); }

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

/// A tensor on the array's elements, valid for as long as `array` is.
Tensor borrow(const Array& array);

/// Texts come as bytes, so that a lone surrogate gets milrun's own message about invalid UTF-8.
inline std::string to_string(const nb::bytes& text) { return {text.c_str(), text.size()}; }

/// A NumPy array that keeps the tensor's elements alive.
nb::object to_array(const Tensor& tensor);
inline nb::object to_vector_array(const std::vector<float>& values) {
  return to_array(Tensor({std::ssize(values)}, values));
}

/// Lends out the elements of arrays for as long as it lives. A value has one of the forms of milrun/_features.py.
class Lender {
 public:
  /// `values` is a dict by name.
  TensorMap lend(nb::handle values);

 private:
  Tensor lend_value(nb::handle value);

  std::vector<Array> held_;
};

/// A tensor in one of the forms of milrun/_features.py.
nb::object to_value(const Tensor& tensor);

/// An instance of the dataclass milrun.ModelInfo.
nb::object to_python(const ModelInfo& info);

/// Instances of the dataclass milrun.DeviceInfo.
nb::list to_python(const std::vector<DeviceInfo>& devices);

/// Lets other Python threads run for as long as it lives.
class ReleasedGil {
 public:
  ReleasedGil() : thread_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() { acquire(); }

  /// Runs Python's signal handlers now and then. True if one raised, as Ctrl-C does; its exception is then set.
  bool interrupted() {
    constexpr std::int64_t kPeriodMs = 50;
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    const std::int64_t now_ms = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
    if (checked_ms_ == 0) checked_ms_ = now_ms;
    if (now_ms - checked_ms_ < kPeriodMs) return false;
    checked_ms_ = now_ms;
    if (gettid() != getpid()) return false;  // Only the main thread handles signals.
    acquire();
    const bool raised = PyErr_CheckSignals() != 0;
    thread_ = PyEval_SaveThread();
    return raised;
  }

 private:
  void acquire() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      // At exit, Python before 3.14 ends a daemon thread by unwinding it, which would abort the process from here.
      while (true) pause();
    }
  }

  PyThreadState* thread_;
  std::int64_t checked_ms_ = 0;
};

/// For work that may load a model. The Hub session lets one load look up each repository only once.
template <class Work>
auto without_gil(const Work& work) {
  const ReleasedGil released;
  const tasks::HubSession hub;
  return work();
}

/// Calls `work(cancelled)` without the GIL, and lets Ctrl-C stop it.
template <class Work>
auto interruptibly(const Work& work) {
  ReleasedGil released;
  return work(std::function<bool()>([&] { return released.interrupted(); }));
}

/// Adds the classes and functions of tasks.cpp.
void define_tasks(nb::module_& module);
/// Adds those of vision.cpp.
void define_vision(nb::module_& module);
/// Adds those of detect.cpp.
void define_detector(nb::module_& module);
/// Those of diagnose.cpp.
void define_diagnose(nb::module_& module);

}  // namespace milrun::python
