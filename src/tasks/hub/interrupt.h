// Lets a program that handles signals itself stop a download.
#pragma once

#include <chrono>

namespace milrun::tasks {

/// `check` is asked several times a second on each thread that downloads. Once it returns true, that thread throws
/// Error::Kind::kCancelled.
void set_interrupt_check(bool (*check)());

void throw_if_interrupted();
void sleep_unless_interrupted(std::chrono::milliseconds duration);

}  // namespace milrun::tasks
