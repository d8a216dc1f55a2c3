// Decodes greedily with a stateful model, goes back to the state after the prompt, and decodes again:
// generate MODEL TOKEN...
//
// The model takes one token as `input_ids` and returns `logits`. A transformer would take a position or a mask too.
#include <milrun/milrun.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

/// Feeds one token, and returns the likeliest next one.
std::int32_t step(const milrun::Model& model, milrun::State& state, std::int32_t token) {
  const milrun::TensorMap inputs{{"input_ids", milrun::Tensor::borrow(milrun::DType::kInt32, {1, 1}, &token)}};
  const std::vector<float> logits = model.predict(inputs, {.state = &state}).at("logits").to_floats();
  return static_cast<std::int32_t>(std::ranges::max_element(logits) - logits.begin());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) {
    std::fputs("usage: generate MODEL TOKEN...\n", stderr);
    return 2;
  }
  try {
    const milrun::Model model(argv[1]);
    milrun::State after_prompt = model.make_state();
    std::int32_t first = 0;
    for (int i = 2; i < argc; ++i) first = step(model, after_prompt, std::atoi(argv[i]));

    for (const int length : {4, 6}) {
      milrun::State state = after_prompt;
      std::int32_t token = first;
      std::printf("%d", token);
      for (int i = 1; i < length; ++i) {
        token = step(model, state, token);
        std::printf(" %d", token);
      }
      std::puts("");
    }
  } catch (const milrun::Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
