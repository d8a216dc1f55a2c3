// One line per file of ops: the function that returns its Family.
// clang-format off
MILRUN_FAMILY(state_ops)
MILRUN_FAMILY(compressed_ops)
MILRUN_FAMILY(reshape_ops)
MILRUN_FAMILY(slice_ops)
MILRUN_FAMILY(join_ops)
MILRUN_FAMILY(generate_ops)
MILRUN_FAMILY(gather_ops)
