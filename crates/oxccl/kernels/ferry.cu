// The kernel for calls that the host runs: it moves their chunks between the caller's buffers and pinned slots.
//
// A slot belongs to one block, which gives each of its slots a turn and never waits within one. Blocks share nothing:
// they agree on whether a task has failed because the host gives the last answer to all its slots, or to none.

// The CPU rewrites the slots while the kernel runs, and cannot reach the GPU's caches. These loads pass them all by.
#define LOAD "ld.volatile.global"
#define FINAL_LOAD LOAD

#include "copy.cuh"
#include "ferry_abi.cuh"
#include "ordering.cuh"

// The part of a slice that is in one chunk.
struct Piece {
    char* address;
    u32 bytes;
};

__device__ __forceinline__ u64 start_of(const Side& side, const u64* offsets, u32 slice) {
    return side.stride >= UNEVEN ? offsets[side.stride - UNEVEN + slice] : min(slice * side.stride, side.bytes);
}

__device__ __forceinline__ Piece piece_of(const Side& side, const u64* offsets, u32 slice, u64 chunk, u32 piece) {
    const u64 end = start_of(side, offsets, slice + 1);
    const u64 start = min(start_of(side, offsets, slice) + chunk * piece, end);
    return {side.address + start, u32(min(end - start, u64(piece)))};
}

enum Way { TO_HOST, FROM_HOST };

// Moves one chunk of a task's input to `area`, or of its output from there. It ends with a barrier if it moves any.
__device__ __forceinline__ void move(Way way, const Task& task, const u64* offsets, u64 chunk, char* area) {
    __shared__ Copy copies[WARP];
    const Side& side = way == TO_HOST ? task.input : task.output;
    for (u32 first = 0; first < side.slices; first += WARP) {
        const u32 count = min(side.slices - first, u32(WARP));
        if (threadIdx.x < count) {
            const u32 slice = first + threadIdx.x;
            const Piece piece = piece_of(side, offsets, slice, chunk, task.piece);
            char* const pinned = area + (side.first_slice + slice) * task.piece;
            copies[threadIdx.x] = way == TO_HOST ? Copy{piece.address, {pinned, nullptr}, piece.bytes}
                                                 : Copy{pinned, {piece.address, nullptr}, piece.bytes};
        }
        __syncthreads();
        copy(copies, count);
        __syncthreads();
    }
}

// Fills one chunk of a failed call's output with 0xFF bytes, which are NaN in every float type.
__device__ __forceinline__ void poison(const Task& task, const u64* offsets, u64 chunk) {
    for (u32 slice = 0; slice < task.output.slices; ++slice) {
        const Piece piece = piece_of(task.output, offsets, slice, chunk, task.piece);
        const bool in_words = (low_bits(piece.address) | piece.bytes) % 8 == 0;
        const u32 width = in_words ? 8 : 1;
        for (u32 at = threadIdx.x * width; at < piece.bytes; at += THREADS * width) {
            store_bytes(piece.address + at, width, ~0ull);
        }
    }
}

// What a block knows of a slot during its turn.
struct Standing {
    u64 task;
    u64 chunk;
    u32 answer;
    bool answered;
};

// Host memory is slow to reach, so one thread reads it for all.
__device__ __forceinline__ Standing look_at(const Slot& slot, u32 index, bool afresh) {
    __shared__ Standing seen;
    if (threadIdx.x == 0) {
        const u64 task = afresh ? 0 : load_relaxed(&slot.task), chunk = afresh ? index : load_relaxed(&slot.chunk);
        const u32 asked = afresh ? 0 : load_relaxed(&slot.asked);
        // Pairs with the host's answer, which follows its reads of the input area and its writes to the output area.
        const u32 answer = load_acquire(&slot.answer);
        seen = {task, chunk, answer, !afresh && (answer & ~STOPPED) == asked};
    }
    __syncthreads();
    const Standing standing = seen;
    __syncthreads();
    return standing;
}

// If the host has answered, delivers that chunk and brings the next. True once the slot has nothing more to do.
__device__ __forceinline__ bool take_turn(const Lane& lane, u32 index, const Task* tasks, const u64* offsets,
                                          bool afresh) {
    Slot& slot = reinterpret_cast<Slot*>(lane.dock)[index];
    char* const input = lane.dock + AREAS + index * (lane.input_bytes + lane.output_bytes);
    const Standing standing = look_at(slot, index, afresh);
    const bool stopped = standing.answer & STOPPED;
    u64 task = standing.task, chunk = standing.chunk;
    if (task == lane.tasks) return true;
    if (!afresh && !standing.answered && !stopped) return false;

    if (standing.answered) {
        move(FROM_HOST, tasks[task], offsets, chunk, input + lane.input_bytes);
        chunk += lane.depth;
    }
    for (; task < lane.tasks && chunk >= tasks[task].chunks; chunk = index) ++task;
    for (; stopped && task < lane.tasks; ++task) {
        for (chunk = index; chunk < tasks[task].chunks; chunk += lane.depth) poison(tasks[task], offsets, chunk);
    }
    const bool asks = task < lane.tasks;
    if (asks) move(TO_HOST, tasks[task], offsets, chunk, input);
    if (threadIdx.x == 0) {
        store_relaxed(&slot.task, task);
        if (asks) {
            store_relaxed(&slot.chunk, chunk);
            store_relaxed(&slot.job, tasks[task].job);
            if (const u64 scalar = tasks[task].scalar) {
                store_relaxed(&slot.scalar, load_bytes(reinterpret_cast<const char*>(scalar << 8 >> 8), scalar >> 56));
            }
            fence();
            store_relaxed(&slot.asked, standing.answer + ANSWER);
        }
    }
    return !asks;
}

__device__ __forceinline__ void ferry(const Launch& launch) {
    const Lane* lanes = reinterpret_cast<const Lane*>(&launch + 1);
    const Task* tasks = reinterpret_cast<const Task*>(lanes + launch.lanes);
    const u64* offsets = reinterpret_cast<const u64*>(tasks + launch.tasks);

    if (launch.first && !launch.last && threadIdx.x == 0) {
        // A ring left from an earlier launch would use up a wait. If this erases the one that follows STOPPED, the
        // fence makes sure that STOPPED is seen.
        store_relaxed(launch.bell, 0);
        full_fence();
    }
    bool afresh = launch.first, done;
    do {
        done = true;
        for (u32 at = blockIdx.x; at < launch.slots; at += gridDim.x) {
            const Lane* lane = lanes;
            u32 index = at;
            while (index >= lane->slots) index -= lane++->slots;
            if (!take_turn(*lane, index, tasks + lane->first_task, offsets, afresh)) done = false;
        }
        afresh = false;
    } while (launch.last && !done);
    // The host has no reason to ring for the waits that remain.
    if (!launch.last && done && threadIdx.x == 0) store_relaxed(launch.bell, 1);
}

template <u32 WORDS>
struct Parameters {
    Launch launch;
    u64 rest[WORDS - sizeof(Launch) / 8];
};

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    ferry_small(const __grid_constant__ Parameters<SMALL_WORDS> parameters) {
    ferry(parameters.launch);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    ferry_large(const __grid_constant__ Parameters<LARGE_WORDS> parameters) {
    ferry(parameters.launch);
}
