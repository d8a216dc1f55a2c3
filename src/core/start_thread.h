#pragma once

#include <system_error>
#include <utility>

#include "core/error.h"
#include "core/memory.h"

namespace milrun {

/// Makes a std::thread or std::jthread. If the system refuses, it throws an Error that says so.
template <class Thread, class Work>
Thread start_thread(Work work) {
  try {
    return Thread(std::move(work));
  } catch (const std::system_error& error) {
    fail_environment("cannot start another thread: {}{}", error.code().message(), system_limit_note());
  }
}

}  // namespace milrun
