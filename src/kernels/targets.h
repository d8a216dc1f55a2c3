// Chooses the instruction sets that kernels are compiled for. Include it before any Highway header.
#pragma once

// What remains: AVX-512, AVX2, SSE4, NEON and plain C++. AVX3_DL dies on Ice Lake in Highway 1.0.3, the targets above
// it and SSSE3 would add build time for little gain, and SVE's vectors cannot be held in arrays.
#define HWY_DISABLED_TARGETS \
  ((HWY_AVX3 - 1) | HWY_SSSE3 | (HWY_SSSE3 << 1) | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)

#include <cstdint>
#include <string_view>
#include <vector>

namespace milrun::kernels {

/// The name of the instruction set in use.
std::string_view current_target();

/// Highway's bits for the instruction sets that were compiled and that this CPU has, best first.
std::vector<std::int64_t> available_targets();

/// Makes every kernel use one of them, or the best again if `target` is 0. No kernel may be running.
void force_target(std::int64_t target);

// Whether the CPU has integer dot-product instructions, which Highway 1.0.3 does not tell.
#if defined(__x86_64__)
bool has_avx512_vnni();
bool has_avx_vnni();
bool is_amd();
#elif defined(__aarch64__)
bool has_dot_product();
bool has_i8mm();
#endif

}  // namespace milrun::kernels
