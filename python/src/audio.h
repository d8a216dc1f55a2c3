#pragma once

#include <functional>

#include "gil.h"
#include "tasks/audio/source.h"
#include "text.h"

namespace milrun::python {

/// Takes what `to_audio` of milrun._audio gives, which must outlive the result. Calling the result needs no GIL.
std::function<tasks::AudioSource()> audio_opener(const nb::tuple& audio);

/// Calls `work(source, cancelled)` as `interruptibly` does.
template <class Work>
auto with_audio(const nb::tuple& audio, const Work& work) {
  return interruptibly([&, open = audio_opener(audio)](const std::function<bool()>& cancelled) {
    tasks::AudioSource source = open();
    return work(source, cancelled);
  });
}

}  // namespace milrun::python
