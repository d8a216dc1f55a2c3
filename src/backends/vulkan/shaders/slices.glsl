// What the reductions, softmax and the norms share. A team of threads takes each slice.
//
// The kernel first declares combine(kind, a, b), which joins two partial results.

SETTING(Setting_Team) uint TEAM = 1;
// Whether neighbouring threads are in one team. If not, they take neighbouring slices.
SETTING(Setting_TeamIsAdjacent) bool TEAM_IS_ADJACENT = false;
SETTING(Setting_Rank) uint RANK = 0;
SETTING(Setting_SliceRank) uint SLICE_RANK = 0;

shared uvec2 partial_results[THREADS];

uint slice;
uint member;
// A thread without a slice has no elements, and still takes part in the barriers.
uint own_count;
// The offsets of the slice in `x` and in the result.
ivec2 origin;

#define ADD_OFFSETS(walk, rank) \
  [[unroll]] for (uint axis = 0; axis < rank; ++axis) { \
    int position = int(axis + 1 == rank ? index : take(index, walk.sizes[axis])); \
    offsets += position * ivec2(walk.x_strides[axis], walk.result_strides[axis]); \
  }

void find_slice() {
  const uint teams = THREADS / TEAM;
  slice = group_index() * teams + (TEAM_IS_ADJACENT ? thread_index() / TEAM : thread_index() % teams);
  member = TEAM_IS_ADJACENT ? thread_index() % TEAM : thread_index() / teams;
  own_count = slice < p.slices.count ? p.elements.count : 0u;
  uint index = slice;
  ivec2 offsets = ivec2(0);
  ADD_OFFSETS(p.slices, RANK)
  origin = offsets;
}

ivec2 offsets_of(uint index) {
  ivec2 offsets = origin;
  ADD_OFFSETS(p.elements, SLICE_RANK)
  return offsets;
}

#define FOR_EACH_ELEMENT(i) for (uint i = member; i < own_count; i += TEAM)

float element(uint i) { return AS(Floats, p.x)[offsets_of(i).x]; }

// Every member of the team gets the same result.
uvec2 join_team(uint kind, uvec2 own) {
  const uint shuffled = !TEAM_IS_ADJACENT ? 1 : TEAM < SUBGROUP ? TEAM : SUBGROUP;
  [[unroll]] for (uint distance = 1; distance < shuffled; distance *= 2)
    own = combine(kind, own, subgroupShuffleXor(own, distance));
  if (shuffled < TEAM) {
    partial_results[thread_index()] = own;
    barrier();
    const uint spacing = TEAM_IS_ADJACENT ? 1 : THREADS / TEAM;
    uint leader = thread_index() - member * spacing;
    own = partial_results[leader];
    for (uint other = shuffled; other < TEAM; other += shuffled)
      own = combine(kind, own, partial_results[leader + other * spacing]);
    barrier();
  }
  return own;
}

float join_floats(uint kind, float own) { return uintBitsToFloat(join_team(kind, uvec2(floatBitsToUint(own), 0u)).x); }

float join_sums(Sum own) { return join_floats(Reduction_Sum, total_of(own)); }
