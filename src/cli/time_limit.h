#pragma once

namespace milrun::cli {

/// Ends the process with an error after that many seconds, whatever it is doing then.
void start_time_limit(double seconds);

/// Call it once the work is done and before any result is given out, so that a command never fails half way through.
void lift_time_limit();

}  // namespace milrun::cli
