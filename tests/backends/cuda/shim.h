// What generated kernels need of CUDA, for g++. It includes nothing, so that each compile is quick.

struct Index3 { unsigned x, y, z; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) int4 { int x, y, z, w; };
struct Argument { void* data; long long size; };

extern "C" {
extern Index3 threadIdx, blockIdx;
void __syncthreads();
void __syncwarp();
unsigned __ballot_sync(unsigned lanes, bool vote);
unsigned shim_shuffle(unsigned bits, int distance);
void shim_fault(const char* what);
extern bool shim_seeks_races;
void shim_note(const void* address, bool writes);
float fabsf(float), expf(float), logf(float), sqrtf(float), tanhf(float), erff(float), floorf(float);
float sinf(float), cosf(float), powf(float, float), fmodf(float, float), fmaf(float, float, float);
}

#define __global__
#define __device__ static
#define __forceinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time.
#define __shared__ static

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

template <typename T> T __shfl_xor_sync(unsigned, T value, int distance) {
  return __builtin_bit_cast(T, shim_shuffle(__builtin_bit_cast(unsigned, value), distance));
}

// Takes the place of each pointer parameter. Unlike a guard page, it also sees a stray access inside an arena.
template <typename T> struct Checked {
  Argument array;

  Checked operator+(long long offset) const {
    if (offset < 0 || offset > array.size) shim_fault("an access outside an array");
    return {{static_cast<T*>(array.data) + offset, array.size - offset}};
  }
  T operator[](long long index) const { return at(index, false); }
  template <typename Vector> explicit operator const Vector*() const {
    if (reinterpret_cast<unsigned long>(array.data) % alignof(Vector)) shim_fault("a misaligned load");
    for (int member = 0; member < 4; member++) at(member, false);
    return static_cast<const Vector*>(array.data);
  }
  T& written(long long index) const { return at(index, true); }

  __attribute__((always_inline)) T& at(long long index, bool writes) const {
    if (index < 0 || index >= array.size) shim_fault("an access outside an array");
    if (shim_seeks_races) shim_note(static_cast<T*>(array.data) + index, writes);
    return static_cast<T*>(array.data)[index];
  }
};
