#include <detcheck/reference.h>

#include <iostream>

int main() {
  using detcheck::reference::Array;
  const Array data = Array::of<float>({4}, {1e8F, 1, -1e8F, 0.5F});
  const Array ids = Array::of<int64_t>({4}, {0, 0, 0, 1});
  const Array count = Array::of<int64_t>({}, {2});
  // Segment 0 is 0 or 1, by the order of its additions. Here it is always 0.
  const Array sums = detcheck::reference::run("UnsortedSegmentSum", {data, ids, count}).front();
  for (const float sum : sums.values<float>()) std::cout << sum << '\n';
}
