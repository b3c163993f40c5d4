// The one kernel: it runs any plans, bound to their buffers in its parameters.
//
// Like the host's executor it is resumable. A stripe that must wait saves its cursor, so that its block can turn to
// another stripe, or leave the GPU to another process until a later run of the kernel.

#include "offer.cuh"
#include "shortcut.cuh"
#include "transfer.cuh"

// A block with one stripe polls this often, about half a millisecond, between looks at the failure flags.
constexpr u32 TRIES = 1024;

__device__ __forceinline__ Outcome wait_for_releases() {
    return wait(has_edge(stripe.lane) && role() == SENDER, [] { return has_outstanding_at_most(0); });
}

// Where streams wait, tasks divide a stripe's room into slots of different sizes. Before it is divided anew, it must be
// empty.
__device__ __forceinline__ Outcome divide_slots() {
    u32& slot_bytes = seat_of(stripe.lane, stripe.index).slot_bytes;
    if (slot_bytes == stripe.task.slot_bytes) return DONE;
    const Outcome outcome = wait_for_releases();
    if (outcome == DONE && thread() == 0) slot_bytes = stripe.task.slot_bytes;
    return outcome;
}

// Runs the stripe's task from the cursor until it is done, or has to wait for longer than the stripe's patience.
__device__ __forceinline__ Outcome run_task() {
    // The threads that have edges go straight on.
    if (role() >= PREPARER && stripe.lane.kind == COLLECTIVES && stripe.index == 0) note_collective();
    if (stripe.offers && !offer::make()) return FAILED;
    if (stripe.lane.rings && stripe.lane.kind == COLLECTIVES) {
        const Outcome outcome = divide_slots();
        if (outcome != DONE) return outcome;
    }
    for (;; cursor() = {cursor().round + 1, cursor().task, 0}) {
        const u64 offset = phase::offset();
        if (offset >= stripe.task.longest_slice && offset != 0) break;
        for (; cursor().step < stripe.task.steps; cursor().step += phase::size()) {
            const Outcome outcome = phase::run();
            if (outcome != DONE) return outcome;
        }
    }
    if (!stripe.task.lends) return DONE;
    const Outcome outcome = wait_for_releases();
    if (stripe.offers) tell_host();
    return outcome;
}

// The same for all tasks of the stripe with this `index` in `lane`.
__device__ __forceinline__ Outcome run_stripe(const Lane& lane, u32 index, const Task* tasks, const Step* steps,
                                              Patience patience, bool offers) {
    enter_stripe(lane, index, patience, offers);
    for (; cursor().task < lane.tasks; cursor() = {0, u16(cursor().task + 1), 0}) {
        const Task& task = tasks[lane.first_task + cursor().task];
        if (index >= task.stripes) continue;
        const Outcome outcome = enter_task(lane, task, steps) ? run_task() : FAILED;
        if (outcome == FAILED && thread() == 0) store_relaxed(&head_of(lane).failed, 1);
        if (outcome == FAILED && has_edge(lane) && role() == SENDER) revoke_loans();
        __syncthreads();
        if (outcome != DONE) return outcome;
    }
    if (thread() == WATCHER * MAX_RANKS && lane.kind == COLLECTIVES && index == 0) {
        head_of(lane).turns = stripe.turns + lane.tasks;
    }
    return DONE;
}

// How a block, or all of them, left their stripes.
struct Ending {
    bool blocked;
    bool failed;
};

// Adds this block's ending to the others'. True in the block that is last to leave, which gets the sum.
__device__ __forceinline__ bool leave(const Lane& first, Ending& ending) {
    if (gridDim.x == 1) return true;
    // Three counts of ten bits.
    __shared__ u32 sum;
    if (thread() == 0) {
        u32* exits = &head_of(first).exits[first.index];
        const u32 own = 1 | ending.blocked << 10 | ending.failed << 20;
        // Orders every block's writes before those of the last.
        __threadfence();
        sum = atomicAdd(exits, own) + own;
        if (sum % 1024 == gridDim.x) *exits = 0;
        if (sum >> 20) __threadfence();
    }
    __syncthreads();
    ending = {(sum >> 10) % 1024 != 0, sum >> 20 != 0};
    return sum % 1024 == gridDim.x;
}

// Fills a failed call's output with 0xFF bytes, which are NaN in every float type.
__device__ __forceinline__ void poison(char* output, u64 bytes) {
    const u64 head = min(u64(-low_bits(output) % VECTOR), bytes), end = head + (bytes - head) / VECTOR * VECTOR;
    if (thread() < head) store_bytes(output + thread(), 1, ~0ull);
    for (u64 at = head + thread() * VECTOR; at < end; at += THREADS * VECTOR) {
        store_vector(output + at, {~0u, ~0u, ~0u, ~0u});
    }
    if (end + thread() < bytes) store_bytes(output + end + thread(), 1, ~0ull);
}

// Whether a stream that is about to wait for these lanes of one rank might never be rung for, because the rank or a
// peer has stopped. The host rings every bell after it sets such a flag, and this bell was cleared before this run.
__device__ __forceinline__ bool may_wait_in_vain(const Lane* lanes, u32 count) {
    bool awaited = false;
    for (u32 at = 0; at < count; ++at) awaited |= lanes[at].kind == COLLECTIVES || lanes[at].peer == thread();
    if (thread() == THREADS - 1) return has_stopped(*lanes);
    return awaited && thread() < lanes->ranks && is_gone(*lanes, thread());
}

// The lane of the launch's stripe `index`, which becomes its index in that lane.
__device__ __forceinline__ const Lane& find_lane(const Lane* lane, u32& index) {
    while (index >= lane->stripes) index -= lane++->stripes;
    return *lane;
}

template <bool HAS_SHORTCUTS>
__device__ __forceinline__ void execute(const Launch& launch) {
    const Lane* lanes = reinterpret_cast<const Lane*>(&launch + 1);
    const Task* tasks = reinterpret_cast<const Task*>(lanes + launch.lanes);
    const Step* steps = reinterpret_cast<const Step*>(tasks + launch.tasks);

    await_kernel_ahead();

    const bool stays = launch.last && launch.stripes <= gridDim.x;
    u8 steps_done = 0;
    if constexpr (HAS_SHORTCUTS) {
        steps_done = shortcut::take(launch, TRIES);
        if (launch.start == BY_TRANSFERS && stays) {
            u32 index = blockIdx.x;
            const Lane& lane = find_lane(lanes, index);
            const Task& task = tasks[lane.first_task];
            if (lane.is_brief && transfer(lane, index, task, steps[task.first_step], TRIES)) steps_done = ALL_STEPS;
        }
        if (steps_done == ALL_STEPS && gridDim.x == 1) return;
    }

    Ending ending = {steps_done != ALL_STEPS, false};
    for (u32 pass = 0; ending.blocked && (launch.last || pass == 0); ++pass) {
        const bool attentive = stays || pass % TRIES == TRIES - 1;
        const Patience patience = {u16(stays ? TRIES : 1), attentive, u8(launch.last ? 0 : lanes->index + 1)};
        ending.blocked = false;
        for (u32 at = blockIdx.x; at < launch.stripes; at += gridDim.x) {
            u32 index = at;
            const Lane* lane = &find_lane(lanes, index);
            cursor() = {0, 0, steps_done};
            if (launch.start == RESUMED || pass != 0) cursor() = seat_of(*lane, index).cursor;
            if (cursor().task == lane->tasks) continue;

            const bool offers = launch.start == BY_OFFER && pass == 0;
            const Outcome outcome = run_stripe(*lane, index, tasks, steps, patience, offers);
            ending.blocked |= outcome == BLOCKED;
            ending.failed |= outcome == FAILED;
            if (stays && outcome != BLOCKED) break;
            __syncthreads();
            if (thread() == 0) seat_of(*lane, index).cursor = cursor();
            __syncthreads();
        }
    }

    if (!leave(*lanes, ending)) return;
    if (!launch.last) {
        // The stream goes straight on to the last run if there is nothing to wait for, or a failure to find.
        const bool waits = ending.blocked && !ending.failed && !__syncthreads_or(may_wait_in_vain(lanes, launch.lanes));
        if (!waits && thread() == 0) store_relaxed(bell_of(*lanes, lanes->rank, lanes->index), 1);
        return;
    }
    if (launch.start == RESUMED) {
        // A peer may have cleared its flag just before an earlier run set it.
        for (const Lane* lane = lanes; lane != lanes + launch.lanes; ++lane) {
            if (has_edge(*lane)) store_relaxed(lack_of(*lane, lane->rank, role(), place()), 0);
        }
    }
    if (ending.failed) {
        for (const Lane* lane = lanes; lane != lanes + launch.lanes; ++lane) {
            if (!__syncthreads_or(load_relaxed(&head_of(*lane).failed))) continue;
            for (u32 at = lane->first_task; at < lane->first_task + lane->tasks; ++at) {
                poison(tasks[at].output, tasks[at].output_bytes);
            }
        }
    }
}

template <u32 WORDS>
struct Parameters {
    Launch launch;
    u64 rest[WORDS - sizeof(Launch) / 8];
};

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    execute_short(const __grid_constant__ Parameters<SHORT_WORDS> parameters) {
    execute<true>(parameters.launch);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    execute_small(const __grid_constant__ Parameters<SMALL_WORDS> parameters) {
    execute<true>(parameters.launch);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    execute_large(const __grid_constant__ Parameters<LARGE_WORDS> parameters) {
    execute<false>(parameters.launch);
}
