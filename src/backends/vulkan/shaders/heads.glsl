// The heads that share their keys are one matrix of queries, in which the rows of one head follow those of another.

int head_offset(Heads heads, ivec3 batch, uint group_row, uint column) {
  uint head = group_row;
  uint row = take(head, p.rows);
  return offset_in(heads.matrices, batch, row, column) + int(head) * heads.head_stride;
}

// Where one part of the positions leaves its sums for a row. The top score and the sum of the weights follow the values.
uint partial_offset(uint part, uint matrix, uint group_row) {
  return (part * p.all_rows + matrix * p.group_rows + group_row) * (p.value_features + 2);
}

// A row that is all masked has no weight, and its softmax is NaN.
void store_mean(ivec3 batch, uint group_row, uint feature, float sum, float weight) {
  store_result(p.result.matrices.data, head_offset(p.result, batch, group_row, feature), weight > 0.0 ? sum / weight : NAN);
}

// While every score so far is -inf, so is the top one, and subtracting it would give NaN.
float shift_for(float top) { return top == -INFINITY ? 0.0 : top; }
