// Cooperative matrices, which multiply fp16 and sum in fp32.
//
// They load from and store to multiples of 16 bytes, and a driver packs shared variables with no gaps. So each shared
// variable of a kernel that uses them must be an array whose size is such a multiple.

SETTING(Setting_MatrixRows) uint MATRIX_ROWS = 16;
SETTING(Setting_MatrixColumns) uint MATRIX_COLUMNS = 16;
SETTING(Setting_MatrixDepth) uint MATRIX_DEPTH = 16;

#define MatrixA coopmat<float16_t, gl_ScopeSubgroup, MATRIX_ROWS, MATRIX_DEPTH, gl_MatrixUseA>
#define MatrixB coopmat<float16_t, gl_ScopeSubgroup, MATRIX_DEPTH, MATRIX_COLUMNS, gl_MatrixUseB>
#define MatrixSums coopmat<float, gl_ScopeSubgroup, MATRIX_ROWS, MATRIX_COLUMNS, gl_MatrixUseAccumulator>

const int kByRows = gl_CooperativeMatrixLayoutRowMajor;
const int kByColumns = gl_CooperativeMatrixLayoutColumnMajor;
const float kLargestHalf = 65504.0;
