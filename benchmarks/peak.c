// Twelve independent chains of multiply-adds on full vectors: all that a core can do.
typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

float multiply_adds(long count, float seed) {
  vector sums[12], factor = (vector){0} + seed, total = {0};
  for (int i = 0; i < 12; i++) sums[i] = factor + (float)i;
  for (long step = 0; step < count / 12 / (VECTOR_BYTES / 4); step++) {
#pragma GCC unroll 12
    for (int i = 0; i < 12; i++) sums[i] = sums[i] * factor + factor;
  }
  for (int i = 0; i < 12; i++) total += sums[i];
  return total[0];
}
