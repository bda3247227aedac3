// Runs a grid on the CPU. Where a kernel has barriers or shuffles, each thread of a block is a fiber.

// The fortified longjmp refuses to change stacks. swapcontext would, but makes a system call each time.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <ucontext.h>

#include <unordered_map>

#include "shim.h"

Index3 threadIdx, blockIdx;
bool shim_seeks_races;

namespace {

constexpr unsigned WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 64 * 1024;
enum State { RUNNING, AT_SHUFFLE, AT_BARRIER, FINISHED };

struct Fiber {
  jmp_buf place;
  State state;
  unsigned offered;
  alignas(16) char stack[STACK_BYTES];
} fibers[MOST_THREADS];

jmp_buf scheduler, way_out;
const char* fault;
void (*kernel)(const Argument*);
const Argument* arguments;
bool backwards;

// Who touched an element in this launch, and how many barriers and shuffles had been passed by then.
struct Touch { bool made; unsigned block, thread, barriers, shuffles; };
struct History { Touch write, first_read, last_read; };
std::unordered_map<const void*, History> histories;
unsigned barriers, shuffles;

unsigned in_order(unsigned turn, unsigned turns) { return backwards ? turns - 1 - turn : turn; }

void check_order(const Touch& earlier) {
  if (!earlier.made) return;
  if (earlier.block != blockIdx.x) shim_fault("a race between blocks");
  const bool shuffled = earlier.thread / WARP == threadIdx.x / WARP && earlier.shuffles != shuffles;
  if (earlier.thread != threadIdx.x && earlier.barriers == barriers && !shuffled) shim_fault("a race between threads");
}

void wait_in(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  if (!_setjmp(fiber.place)) _longjmp(scheduler, 1);
}

void live() {
  for (;;) {
    wait_in(FINISHED);
    kernel(arguments);
  }
}

void create(unsigned thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fibers[thread].stack;
  context.uc_stack.ss_size = STACK_BYTES;
  context.uc_link = nullptr;
  makecontext(&context, live, 0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

State resume(unsigned thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(fibers[threadIdx.x].place, 1);
  return fibers[threadIdx.x].state;
}

State agreed(State so_far, State state) {
  if (so_far != RUNNING && so_far != state) shim_fault("threads that part ways at a barrier or a shuffle");
  return state;
}

// A warp runs as far ahead of the others as it can, so a missing barrier gives wrong numbers.
State run_warp(unsigned first, unsigned lanes) {
  for (;;) {
    State state = RUNNING;
    for (unsigned lane = 0; lane < lanes; lane++) state = agreed(state, resume(first + in_order(lane, lanes)));
    if (state != AT_SHUFFLE) return state;
    if (lanes < WARP) shim_fault("a shuffle in part of a warp");
    shuffles++;
  }
}

void run_fibers(unsigned threads) {
  const unsigned warps = (threads + WARP - 1) / WARP;
  for (State state = RUNNING; state != FINISHED; barriers++) {
    state = RUNNING;
    for (unsigned turn = 0; turn < warps; turn++) {
      const unsigned first = WARP * in_order(blockIdx.x % 2 ? warps - 1 - turn : turn, warps);
      state = agreed(state, run_warp(first, threads - first < WARP ? threads - first : WARP));
    }
  }
}

}  // namespace

void __syncthreads() { wait_in(AT_BARRIER); }

int __syncthreads_or(int vote) {
  static int any;
  any |= vote;
  wait_in(AT_BARRIER);
  const int result = any;
  wait_in(AT_BARRIER);
  any = 0;
  wait_in(AT_BARRIER);
  return result;
}

void __syncwarp() { wait_in(AT_SHUFFLE); }

unsigned __ballot_sync(unsigned, bool vote) {
  fibers[threadIdx.x].offered = vote;
  wait_in(AT_SHUFFLE);
  unsigned votes = 0;
  for (unsigned lane = 0; lane < WARP; lane++) votes |= fibers[threadIdx.x / WARP * WARP + lane].offered << lane;
  wait_in(AT_SHUFFLE);
  return votes;
}

unsigned shim_shuffle(unsigned bits, int distance) {
  if (distance <= 0 || distance >= int(WARP)) shim_fault("a shuffle that leaves its warp");
  fibers[threadIdx.x].offered = bits;
  wait_in(AT_SHUFFLE);
  const unsigned taken = fibers[threadIdx.x ^ distance].offered;
  wait_in(AT_SHUFFLE);
  return taken;
}

// PTX ISA, "Warp-level matrix load instruction: ldmatrix". Threads 8n to 8n + 7 give the rows of matrix n. Four threads
// take a row, or with .trans a column.
void shim_ldmatrix(unsigned* const* results, const void* row, bool transposes) {
  static const unsigned short* rows[WARP];
  const unsigned laneid = threadIdx.x % WARP;
  if (reinterpret_cast<unsigned long>(row) % 16) shim_fault("a misaligned row of a matrix");
  rows[laneid] = static_cast<const unsigned short*>(row);
  wait_in(AT_SHUFFLE);
  for (unsigned matrix = 0; matrix < 4; matrix++) {
    *results[matrix] = 0;
    for (unsigned half = 0; half < 2; half++) {
      const unsigned line = laneid / 4, place = laneid % 4 * 2 + half;
      const unsigned element = transposes ? rows[8 * matrix + place][line] : rows[8 * matrix + line][place];
      *results[matrix] |= element << 16 * half;
    }
  }
  wait_in(AT_SHUFFLE);
}

// PTX ISA, "Matrix Fragments for mma.m16n8k8" and "for mma.m16n8k16 with floating point type", in the manual's names. It
// leaves the order and the rounding of the sum open.
void shim_mma(float* const* d, const unsigned* a, const unsigned* b, const float* c, bool is_tf32) {
  static float A[16][16], B[16][8];
  const unsigned laneid = threadIdx.x % WARP, groupID = laneid >> 2, threadID_in_group = laneid % 4;
  const auto element = [=](const unsigned* registers, unsigned i) {
    return __int_as_float(is_tf32 ? registers[i] & ~0x1fffu : registers[i / 2] >> 16 * (i % 2) << 16);
  };
  if (is_tf32) {
    for (unsigned i = 0; i < 4; i++)
      A[i == 0 || i == 2 ? groupID : groupID + 8][i < 2 ? threadID_in_group : threadID_in_group + 4] = element(a, i);
    for (unsigned i = 0; i < 2; i++) B[i == 0 ? threadID_in_group : threadID_in_group + 4][groupID] = element(b, i);
  } else {
    for (unsigned i = 0; i < 8; i++) {
      const unsigned row = i < 2 || (4 <= i && i < 6) ? groupID : groupID + 8;
      A[row][threadID_in_group * 2 + (i & 1) + (i < 4 ? 0 : 8)] = element(a, i);
    }
    for (unsigned i = 0; i < 4; i++) B[threadID_in_group * 2 + (i & 1) + (i < 2 ? 0 : 8)][groupID] = element(b, i);
  }
  wait_in(AT_SHUFFLE);
  for (unsigned i = 0; i < 4; i++) {
    const unsigned row = i < 2 ? groupID : groupID + 8, col = threadID_in_group * 2 + (i & 1);
    double sum = c[i];
    for (unsigned k = 0; k < (is_tf32 ? 8 : 16); k++) sum += double(A[row][k]) * B[k][col];
    *d[i] = sum;
  }
  wait_in(AT_SHUFFLE);
}

void shim_note(const void* address, bool writes) {
  History& history = histories[address];
  check_order(history.write);
  if (writes) check_order(history.first_read), check_order(history.last_read);
  const Touch now{true, blockIdx.x, threadIdx.x, barriers, shuffles};
  (writes ? history.write : history.first_read.made ? history.last_read : history.first_read) = now;
}

void shim_fault(const char* what) {
  fault = what;
  _longjmp(way_out, 1);
}

// What g++ calls under -fsanitize=bounds.
extern "C" void __ubsan_handle_out_of_bounds(void*, void*) { shim_fault("an access outside a shared or local array"); }

// Returns what went wrong, or null.
extern "C" const char* shim_launch(void (*entry)(const Argument*), const Argument* given, unsigned blocks,
                                   unsigned threads, bool cooperates, bool runs_backwards, bool seeks_races) {
  static unsigned created;
  kernel = entry, arguments = given, backwards = runs_backwards, shim_seeks_races = seeks_races;
  if (!histories.empty()) histories = decltype(histories)();
  if (_setjmp(way_out)) {
    created = 0;
    return fault;
  }
  while (cooperates && created < threads) create(created++);
  for (unsigned block = 0; block < blocks; block++) {
    blockIdx.x = in_order(block, blocks);
    if (cooperates) run_fibers(threads);
    else for (unsigned turn = 0; turn < threads; turn++) threadIdx.x = in_order(turn, threads), kernel(arguments);
  }
  return nullptr;
}
