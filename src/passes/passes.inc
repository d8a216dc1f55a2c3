// One line per pass, in the order they run: the function `void name(Graph&)`, and when it runs.
//   kAlways     Gives the program its meaning, so it runs in every mode.
//   kOptimize   Only saves time. It runs neither in fp16 mode nor with optimisation off.
// clang-format off
MILRUN_PASS(keep_flexible_axes, kAlways)
MILRUN_PASS(widen_gather_indices, kAlways)
MILRUN_PASS(remove_copies, kOptimize)
MILRUN_PASS(fold_constants, kOptimize)
MILRUN_PASS(merge_duplicates, kOptimize)

// Norms and activations that are spelled out.
MILRUN_PASS(fuse_activations, kOptimize)
MILRUN_PASS(fuse_norms, kOptimize)
MILRUN_PASS(fold_norm_scales, kOptimize)

// Products, and what surrounds them.
MILRUN_PASS(drop_zero_biases, kOptimize)
MILRUN_PASS(fuse_einsum_attention, kOptimize)
MILRUN_PASS(absorb_transposes, kOptimize)
MILRUN_PASS(fuse_rotary, kOptimize)
MILRUN_PASS(fuse_relative_shift, kOptimize)
MILRUN_PASS(fuse_attention, kOptimize)
MILRUN_PASS(write_state_in_place, kOptimize)
MILRUN_PASS(read_state_in_place, kOptimize)
MILRUN_PASS(merge_duplicates, kOptimize)
MILRUN_PASS(distribute_blends, kOptimize)
MILRUN_PASS(fuse_epilogues, kOptimize)

// Whatever element-wise ops are left.
MILRUN_PASS(expand_batch_norms, kOptimize)
MILRUN_PASS(fuse_elementwise, kOptimize)
