// What generated kernels need of CUDA, for g++. It includes nothing, so that each compile is quick.

struct Index3 { unsigned x, y, z; };
struct Argument { void* data; long long size; };

extern "C" {
extern Index3 threadIdx, blockIdx;
void __syncthreads();
unsigned shim_shuffle(unsigned bits, int distance);
void shim_fault(const char* what);
float fabsf(float), expf(float), logf(float), sqrtf(float), tanhf(float), erff(float), floorf(float);
float fmaf(float, float, float);
}

#define __global__
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time.
#define __shared__ static

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

template <typename T> T __shfl_xor_sync(unsigned, T value, int distance) {
  return __builtin_bit_cast(T, shim_shuffle(__builtin_bit_cast(unsigned, value), distance));
}

// Takes the place of each pointer parameter. Unlike a guard page, it also sees a stray access inside an arena.
template <typename T> struct Checked {
  Argument array;

  T& operator[](long long index) const {
    if (index >= 0 && index < array.size) return static_cast<T*>(array.data)[index];
    shim_fault("an access outside an array");
    __builtin_unreachable();
  }
};
