// Runs a grid on the CPU. Where a kernel has barriers or shuffles, each thread of a block is a fiber.

// The fortified longjmp refuses to change stacks. swapcontext would, but makes a system call each time.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <ucontext.h>

#include "shim.h"

Index3 threadIdx, blockIdx;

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
    for (unsigned lane = 0; lane < lanes; lane++) state = agreed(state, resume(first + lane));
    if (state != AT_SHUFFLE) return state;
    if (lanes < WARP) shim_fault("a shuffle in part of a warp");
  }
}

void run_fibers(unsigned threads) {
  const unsigned warps = (threads + WARP - 1) / WARP;
  for (State state = RUNNING; state != FINISHED;) {
    state = RUNNING;
    for (unsigned turn = 0; turn < warps; turn++) {
      const unsigned first = WARP * (blockIdx.x % 2 ? warps - 1 - turn : turn);
      state = agreed(state, run_warp(first, threads - first < WARP ? threads - first : WARP));
    }
  }
}

}  // namespace

void __syncthreads() { wait_in(AT_BARRIER); }

unsigned shim_shuffle(unsigned bits, int distance) {
  if (distance <= 0 || distance >= int(WARP)) shim_fault("a shuffle that leaves its warp");
  fibers[threadIdx.x].offered = bits;
  wait_in(AT_SHUFFLE);
  const unsigned taken = fibers[threadIdx.x ^ distance].offered;
  wait_in(AT_SHUFFLE);
  return taken;
}

void shim_fault(const char* what) {
  fault = what;
  _longjmp(way_out, 1);
}

// What g++ calls under -fsanitize=bounds.
extern "C" void __ubsan_handle_out_of_bounds(void*, void*) { shim_fault("an access outside a shared or local array"); }

// Returns what went wrong, or null.
extern "C" const char* shim_launch(void (*entry)(const Argument*), const Argument* given, unsigned columns,
                                   unsigned rows, unsigned threads, bool cooperates) {
  static unsigned created;
  kernel = entry, arguments = given;
  if (_setjmp(way_out)) {
    created = 0;
    return fault;
  }
  while (cooperates && created < threads) create(created++);
  // Backwards, since nothing may rely on the order of blocks.
  for (blockIdx.y = rows; blockIdx.y--;) {
    for (blockIdx.x = columns; blockIdx.x--;) {
      if (cooperates) run_fibers(threads);
      else for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) kernel(arguments);
    }
  }
  return nullptr;
}
