// What generated kernels need of CUDA, for g++. It includes nothing, so that each compile is quick.

struct Index3 { unsigned x, y, z; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) int4 { int x, y, z, w; };
struct Argument { void* data; long long size; };

extern "C" {
extern Index3 threadIdx, blockIdx;
void __syncthreads();
int __syncthreads_or(int vote);
void __syncwarp();
unsigned __ballot_sync(unsigned lanes, bool vote);
unsigned shim_shuffle(unsigned bits, int distance);
void shim_fault(const char* what);
void shim_ldmatrix(unsigned* const* results, const void* row, bool transposes);
void shim_mma(float* const* d, const unsigned* a, const unsigned* b, const float* c, bool is_tf32);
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

// An address in shared memory has 32 bits.
static char shim_shared_start __attribute__((aligned(16)));
static long __cvta_generic_to_shared(const void* address) { return (const char*)address - &shim_shared_start; }

// The instructions of inline PTX, under their own names and with their operands in order.
#define LDMATRIX(name, transposes) \
  static void name(unsigned& r0, unsigned& r1, unsigned& r2, unsigned& r3, unsigned address) { \
    unsigned* const results[] = {&r0, &r1, &r2, &r3}; \
    shim_ldmatrix(results, &shim_shared_start + int(address), transposes); \
  }
LDMATRIX(ldmatrix_sync_aligned_m8n8_x4_shared_b16, false)
LDMATRIX(ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16, true)

#define MMA(name, is_tf32) \
  static void name(float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1, unsigned a2, unsigned a3, \
                   unsigned b0, unsigned b1, float c0, float c1, float c2, float c3) { \
    float* const d[] = {&d0, &d1, &d2, &d3}; \
    const unsigned a[] = {a0, a1, a2, a3}, b[] = {b0, b1}; \
    const float c[] = {c0, c1, c2, c3}; \
    shim_mma(d, a, b, c, is_tf32); \
  }
MMA(mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32, false)
MMA(mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32, true)

// To the nearest, and a half away from zero.
static void cvt_rna_tf32_f32(unsigned& bits, float x) {
  bits = x != x ? 0x7fffe000 : (__builtin_bit_cast(unsigned, x) + 0x1000) & ~0x1fffu;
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
    for (int member = 0; member < int(sizeof(Vector) / sizeof(T)); member++) at(member, false);
    return static_cast<const Vector*>(array.data);
  }
  T& written(long long index) const { return at(index, true); }

  __attribute__((always_inline)) T& at(long long index, bool writes) const {
    if (index < 0 || index >= array.size) shim_fault("an access outside an array");
    if (shim_seeks_races) shim_note(static_cast<T*>(array.data) + index, writes);
    return static_cast<T*>(array.data)[index];
  }
};
