// As much of the Metal Shading Language as mlx-lm's kernels use, for g++.
//
// The threads of a threadgroup are fibers on one real thread. The 32 lanes of a simd group run in
// turn, each up to its next simd call or barrier. `rt::body` is the kernel itself.

#include <math.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

typedef unsigned uint;
typedef _Float16 half, float16_t;

struct uint3 {
  uint x, y, z;
};

// The upper half of a float, rounded to the nearest even.
typedef struct bfloat {
  uint16_t bits;

  bfloat() = default;

  bfloat(float value) {
    uint whole;
    memcpy(&whole, &value, 4);
    bits = isnan(value) ? 0x7fc0 : (whole + 0x7fff + (whole >> 16 & 1)) >> 16;
  }

  operator float() const {
    uint whole = uint(bits) << 16;
    float value;
    memcpy(&value, &whole, 4);
    return value;
  }
} bfloat16_t;

namespace rt {

constexpr uint LANES = 32;
constexpr uint MOST_THREADS = 1024;

enum State { RUNS, AT_BARRIER, DONE };

struct Fiber {
  ucontext_t context;
  State state;
  uint3 local, global;  // Its position in the threadgroup and in the grid.
  double posted;        // What it passed to its current simd call.
  double seen;          // That value, kept for the other lanes while this one moves on.
  bool active;          // Whether it takes part in that call.
  char stack[1 << 16];
};

static Fiber fibers[MOST_THREADS];
static ucontext_t scheduler;
static uint me;      // The fiber that is running.
static uint3 group;  // The threadgroup that is running.
static void** args;  // The kernel's buffers.

static void body();

static void start() {
  body();
  fibers[me].state = DONE;
}

static void wait(State state) {
  fibers[me].state = state;
  swapcontext(&fibers[me].context, &scheduler);
}

// Returns the lanes of this simd group, once each has posted its value.
static Fiber* meet(double value) {
  fibers[me].posted = value;
  wait(RUNS);
  return fibers + me / LANES * LANES;
}

template <class T, class Combine>
T fold(T value, Combine combine) {
  Fiber* lanes = meet(value);
  bool is_first = true;
  for (uint lane = 0; lane < LANES; lane++) {
    if (lanes[lane].active) {
      T theirs = T(lanes[lane].seen);
      value = is_first ? theirs : T(combine(value, theirs));
      is_first = false;
    }
  }
  return value;
}

// Returns their number, rounded up to whole simd groups. The grid's edge can cut a group short.
static uint create_fibers(uint* grid, uint* size) {
  uint3 first{group.x * size[0], group.y * size[1], group.z * size[2]};
  uint count = 0;
  for (uint z = 0; z < size[2] && first.z + z < grid[2]; z++) {
    for (uint y = 0; y < size[1] && first.y + y < grid[1]; y++) {
      for (uint x = 0; x < size[0] && first.x + x < grid[0]; x++) {
        Fiber& fiber = fibers[count++];
        fiber.local = {x, y, z};
        fiber.global = {first.x + x, first.y + y, first.z + z};
        fiber.state = RUNS;
        getcontext(&fiber.context);
        fiber.context.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
        fiber.context.uc_link = &scheduler;
        makecontext(&fiber.context, start, 0);
      }
    }
  }
  while (count % LANES) fibers[count++].state = DONE;
  return count;
}

// Until each of its lanes is done or at a barrier.
static void run_simd_group(uint first) {
  for (bool any_runs = true; any_runs;) {
    for (me = first; me < first + LANES; me++) {
      if (fibers[me].state == RUNS) swapcontext(&scheduler, &fibers[me].context);
    }
    any_runs = false;
    for (Fiber* lane = fibers + first; lane < fibers + first + LANES; lane++) {
      lane->seen = lane->posted;
      lane->active = lane->state == RUNS;
      any_runs |= lane->active;
    }
  }
}

// Returns whether any fiber was waiting at it.
static bool lift_barrier(uint count) {
  bool any_waited = false;
  for (Fiber* fiber = fibers; fiber < fibers + count; fiber++) {
    if (fiber->state == AT_BARRIER) {
      fiber->state = RUNS;
      any_waited = true;
    }
  }
  return any_waited;
}

static void run_threadgroup(uint* grid, uint* size) {
  uint count = create_fibers(grid, size);
  do {
    for (uint first = 0; first < count; first += LANES) run_simd_group(first);
  } while (lift_barrier(count));
}

extern "C" void launch(void** buffers, uint* grid, uint* size) {
  args = buffers;
  for (group.z = 0; group.z * size[2] < grid[2]; group.z++) {
    for (group.y = 0; group.y * size[1] < grid[1]; group.y++) {
      for (group.x = 0; group.x * size[0] < grid[0]; group.x++) run_threadgroup(grid, size);
    }
  }
}

}  // namespace rt

namespace metal {

using ::abs, ::cos, ::exp, ::exp2, ::log, ::pow, ::sin, ::sqrt, ::tanh;

inline float rsqrt(float x) { return 1 / sqrtf(x); }
template <class T> T max(T a, T b) { return a < b ? b : a; }
template <class T> T min(T a, T b) { return b < a ? b : a; }

template <class T> T simd_sum(T value) { return rt::fold(value, [](T a, T b) { return a + b; }); }
template <class T> T simd_max(T value) { return rt::fold(value, max<T>); }
template <class T> T simd_min(T value) { return rt::fold(value, min<T>); }

template <class T> T simd_shuffle_xor(T value, uint mask) {
  rt::Fiber* lanes = rt::meet(value);
  return T(lanes[(rt::me ^ mask) % rt::LANES].seen);
}

enum class mem_flags { mem_none, mem_device, mem_threadgroup };
inline void threadgroup_barrier(mem_flags) { rt::wait(rt::AT_BARRIER); }

namespace fast = ::metal;
namespace precise = ::metal;

}  // namespace metal

using namespace metal;

// Address spaces.
#define device
#define thread
#define threadgroup
#define constant const

// The attributes that tell a kernel where it runs.
#define thread_position_in_grid (rt::fibers[rt::me].global)
#define thread_position_in_threadgroup (rt::fibers[rt::me].local)
#define threadgroup_position_in_grid (rt::group)
#define thread_index_in_threadgroup (rt::me)
#define thread_index_in_simdgroup (rt::me % rt::LANES)
#define simdgroup_index_in_threadgroup (rt::me / rt::LANES)

// As in Metal, an array's length must be a constant above zero.
#pragma GCC diagnostic error "-Wpedantic"
