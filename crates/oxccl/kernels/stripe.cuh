// The stripe that a block is running.
//
// It is kept in shared memory. Folds need every register, and what the compiler would spill instead is slow to get
// back: each acquire by any block on the multiprocessor empties the cache that holds it.
#pragma once

#include "abi.cuh"
#include "ordering.cuh"

// The threads of a block, in groups of MAX_RANKS. Each group is in warps of its own, so that their waits overlap.
enum Role : u32 { RECEIVER, SENDER, PREPARER, WATCHER };
static_assert(THREADS == 4 * MAX_RANKS);

// Read anew each time, or the compiler would keep all that follows from it in registers.
__device__ __forceinline__ u32 thread() {
    u32 index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
}

__device__ __forceinline__ u32 role() { return thread() / MAX_RANKS; }

// The peer of a RECEIVER or a SENDER, or the step of a PREPARER.
__device__ __forceinline__ u32 place() { return thread() % MAX_RANKS; }

__device__ __forceinline__ Head& head_of(const Lane& lane) { return *reinterpret_cast<Head*>(lane.scratch); }

// The port for `rank`, in the `scratch` of this rank or of a peer.
__device__ __forceinline__ Port& port_of(const Lane& lane, u32 stripe, char* scratch, u32 rank) {
    return reinterpret_cast<Port*>(scratch + PORTS)[stripe * lane.ranks + rank];
}

__device__ __forceinline__ Seat& seat_of(const Lane& lane, u32 stripe) {
    return port_of(lane, stripe, lane.scratch, lane.peer).seats[lane.kind == RECEIVES];
}

__device__ __forceinline__ u32 slot_offset(const Lane& lane, const Task& task, u32 stripe, u32 slot) {
    return lane.slots + stripe * lane.stripe_bytes + slot * task.slot_bytes;
}

// Of the fences between the lane's ranks.
__device__ __forceinline__ Scope scope_of(const Lane& lane) { return lane.one_gpu ? THIS_GPU : SYSTEM; }

__device__ __forceinline__ u32* bell_of(const Lane& lane, u32 rank, u32 index) {
    const Directory& directory = head_of(lane).directory;
    return reinterpret_cast<u32*>(directory.bells + rank * directory.status_bytes) + index;
}

// The flag which says that `rank` waits for `peer` at this `end` of an edge of the kind that `lane` uses.
__device__ __forceinline__ u8* lack_of(const Lane& lane, u32 rank, u32 end, u32 peer) {
    const Directory& directory = head_of(lane).directory;
    return directory.lacks + rank * directory.status_bytes + ((lane.kind != COLLECTIVES) * 2 + end) * MAX_RANKS + peer;
}

// Whether `rank` has left. If so, all that it sent is visible.
__device__ __forceinline__ bool is_gone(const Lane& lane, u32 rank) {
    const Directory& directory = head_of(lane).directory;
    return load_acquire(reinterpret_cast<const u32*>(directory.gone + rank * directory.status_bytes));
}

// Whether the communicator has failed, or this rank has given up. This reads host memory, which is slow.
__device__ __forceinline__ bool has_stopped(const Lane& lane) {
    const u32 flags = load_relaxed(&head_of(lane).failed) | load_relaxed(head_of(lane).directory.failure);
    return flags || is_gone(lane, lane.rank);
}

// Whether this thread looks after one of the lane's edges.
__device__ __forceinline__ bool has_edge(const Lane& lane) {
    if (lane.kind == COLLECTIVES) return role() <= SENDER && place() < lane.ranks;
    return role() == (lane.kind == SENDS ? SENDER : RECEIVER) && place() == lane.peer;
}

struct Patience {
    u16 tries;
    // Whether to look for a failure after the tries.
    bool attentive;
    // 0 if the block will come back by itself. Otherwise its stream will wait, and this is one more than the index of
    // the lane whose bell it waits on.
    u8 bell_plus_one;
};

struct Stripe {
    Lane lane;
    u32 index;
    Patience patience;
    bool offers;  // It starts with `offer::make`.
    // Copies of what is in the head.
    u32 turns;
    u32 skipped;
    Ledger* ledger;
    u64 in_process;
    u64 scratch_bytes;
    char* registers;
    char* scratch[MAX_RANKS];
    // For each peer: both ends of the edges, and a copy of this end's counts.
    Edge* own_ends[MAX_RANKS];
    Edge* far_ends[MAX_RANKS];
    u32 counts[2][MAX_RANKS];
    // The current task.
    Task task;
    Step steps[MAX_STEPS];
};

__shared__ Stripe stripe;

// Each thread moves a copy of its own, which takes no barrier.
__device__ __forceinline__ Cursor& cursor() {
    __shared__ Cursor cursors[THREADS];
    return cursors[thread()];
}

__device__ __forceinline__ DataType type_of(const Task& task) { return DataType(task.terms >> 8); }
__device__ __forceinline__ Operator operator_of(const Task& task) { return Operator(task.terms >> 16); }

// Of the collective that the cursor is at. Only the first stripe knows, as it counts them.
__device__ __forceinline__ u32 turn() { return stripe.turns + cursor().task + 1; }
__device__ __forceinline__ u32 number() { return stripe.task.other_calls + stripe.skipped + turn(); }

// Makes this the block's stripe, as of the next barrier. Each role loads its own part, so it takes one trip to memory.
__device__ __forceinline__ void enter_stripe(const Lane& lane, u32 index, Patience patience, bool offers) {
    const Head& head = head_of(lane);
    if (has_edge(lane)) {
        const u32 peer = place(), traffic = lane.kind != COLLECTIVES;
        Edge& own = port_of(lane, index, lane.scratch, peer).edges[traffic];
        char* const scratch = head.directory.scratch[peer];
        stripe.counts[role()][peer] = own.counts[role()];
        if (role() == RECEIVER || lane.kind == SENDS) {
            stripe.scratch[peer] = scratch;
            stripe.own_ends[peer] = &own;
            stripe.far_ends[peer] = &port_of(lane, index, scratch, lane.rank).edges[traffic];
        }
    } else if (thread() == WATCHER * MAX_RANKS) {
        stripe.lane = lane;
        stripe.index = index;
        stripe.patience = patience;
        stripe.offers = offers;
        stripe.turns = head.turns;
        stripe.skipped = head.skipped;
        stripe.ledger = head.directory.ledger;
        stripe.in_process = head.directory.in_process;
        stripe.scratch_bytes = head.directory.scratch_bytes;
        stripe.registers = lane.scratch + head.directory.registers + index * lane.stripe_bytes;
    }
}

// The PREPARERs copy `count` structures out of the kernel's parameters.
template <class T>
__device__ __forceinline__ void fetch(T* to, const T* from, u32 count) {
    // Hiding that these are parameters gets ordinary loads. The constant cache would serve the lanes one by one.
    asm volatile("" : "+l"(from));
    const u32 words = count * u32(sizeof(T) / 8);
    for (u32 at = place(); role() == PREPARER && at < words; at += 2 * MAX_RANKS) {
        const bool both = at + MAX_RANKS < words;
        const u64 first = reinterpret_cast<const u64*>(from)[at];
        const u64 second = both ? reinterpret_cast<const u64*>(from)[at + MAX_RANKS] : 0;
        reinterpret_cast<u64*>(to)[at] = first;
        if (both) reinterpret_cast<u64*>(to)[at + MAX_RANKS] = second;
    }
}

// Makes this the stripe's task, after a barrier that has ended the last. False if this rank's calls have failed.
__device__ __forceinline__ bool enter_task(const Lane& lane, const Task& task, const Step* steps) {
    fetch(stripe.steps, steps + task.first_step, task.steps);
    const bool watches = thread() == THREADS - 1;
    if (watches) stripe.task = task;
    return !__syncthreads_or(watches && load_relaxed(&head_of(lane).failed));
}
