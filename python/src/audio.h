#pragma once

#include <functional>

#include "tasks/audio/source.h"
#include "text.h"

namespace milrun::python {

/// Takes what `to_audio` of milrun._audio gives, which must outlive the result. Calling the result needs no GIL.
std::function<tasks::AudioSource()> audio_opener(const nb::tuple& audio);

}  // namespace milrun::python
