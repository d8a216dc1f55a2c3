// Prints, as JSON, the fp32 arithmetic and the memory speed that some threads reach: milrun_limits THREADS.
#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/matmul.h"
#include "kernels/matmul/micro_kernels.h"

namespace milrun::kernels {
namespace {

/// The median over some rounds in which each thread runs `task` once, in billions of `amount` a second.
double rate(int threads, double amount, FunctionRef<void(int64_t)> task) {
  std::vector<double> seconds(21);
  for (double& elapsed : seconds) {
    const auto start = std::chrono::steady_clock::now();
    parallel_for(threads, threads, task);
    elapsed = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(seconds);
  return threads * amount / seconds[seconds.size() / 2] / 1e9;
}

/// The fp32 inner loop, on operands that stay in L1.
double gflops(int threads) {
  constexpr int64_t kRepeats = 10'000;
  const MicroKernels& kernels = micro_kernels();
  return rate(threads, static_cast<double>(2 * kRepeats * kStripRows * kernels.width * kBlockWords), [&](int64_t) {
    alignas(64) Word zeros[kBlockWords * kMaxPanelWidth] = {};
    float out[kStripRows * kMaxPanelWidth];
    const MicroGemm job{.words = kBlockWords,
                        .rows = kStripRows,
                        .columns = kernels.width,
                        .a = {zeros, kBlockWords},
                        .panel = {zeros},
                        .out = out,
                        .out_stride = kMaxPanelWidth};
    for (int64_t i = 0; i < kRepeats; ++i) kernels.fp32.gemm(job);
  });
}

/// One vector times a matrix that is far larger than any cache.
double gigabytes_per_second(int threads) {
  constexpr int64_t kSide = 8192;
  constexpr int64_t kFloats = kSide * kSide;
  const Buffer memory(threads * kFloats * sizeof(float));
  std::fill_n(memory.as<float>(), threads * kFloats, 1.0F);
  return rate(threads, kFloats * sizeof(float), [&](int64_t thread) {
    const Matrix matrix = Matrix::row_major(memory.as<float>() + thread * kFloats, kSide);
    std::vector<float> out(kSide);
    matmul({}, {.m = 1, .n = kSide, .k = kSide, .a = matrix, .b = matrix, .out = out.data(), .out_stride = kSide});
  });
}

}  // namespace
}  // namespace milrun::kernels

int main(int argc, char** argv) {
  const int threads = std::clamp(argc > 1 ? std::atoi(argv[1]) : milrun::available_cpus(), 1, milrun::kMaxThreads);
  fmt::print("{{\"gflop_per_s\": {:.1f}, \"gb_per_s\": {:.1f}}}\n", milrun::kernels::gflops(threads),
             milrun::kernels::gigabytes_per_second(threads));
}
