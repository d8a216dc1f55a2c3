// Whether the CPU has dot-product instructions, which Highway 1.0.3 does not tell.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>

namespace milrun::kernels {

inline bool has_avx512_vnni() {
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (c & bit_AVX512VNNI) != 0;
}

inline bool has_avx_vnni() {
  constexpr unsigned kAvxVnni = 1U << 4U;
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & kAvxVnni) != 0;
}

}  // namespace milrun::kernels
#elif defined(__aarch64__)
#include <sys/auxv.h>

namespace milrun::kernels {

inline bool has_dot_product() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

}  // namespace milrun::kernels
#endif
