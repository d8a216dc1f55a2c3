// Runs a model on random inputs and prints the first value of each output: predict MODEL
#include <milrun/milrun.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: predict MODEL\n", stderr);
    return 2;
  }
  try {
    const milrun::Model model(argv[1]);
    milrun::State state = model.make_state();
    for (const auto& [name, tensor] : model.predict(model.with_random_inputs({}), {.state = &state})) {
      if (tensor.size() > 0) std::printf("%s starts with %g\n", name.c_str(), tensor.to_floats().front());
    }
  } catch (const milrun::Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
