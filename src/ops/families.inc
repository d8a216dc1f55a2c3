// One line per file of ops: the function that returns its Family.
// clang-format off
MILRUN_FAMILY(state_ops)
