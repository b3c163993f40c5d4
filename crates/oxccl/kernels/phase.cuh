// One phase of the stripe's task, for one chunk: wait for all its edges, move all its data, then signal on them.
#pragma once

#include "copy.cuh"
#include "fold.cuh"
#include "wait.cuh"

// Each step's first source and its sinks. Those that are no plain copy have no bytes here.
__shared__ Copy moves[MAX_RANKS];
__shared__ const char* fold_sources[MAX_RANKS];
// For each end of an edge, the step that uses it in this phase.
constexpr u8 NO_STEP = 255;
__shared__ u8 step_on_edge[THREADS];
// For each peer, where the data of the message to it is: a window in the top byte, and an offset.
__shared__ u64 outgoing[MAX_RANKS];

// Of a step's slots, the one that its last message but one was in. Every edge with room has released that.
__device__ __forceinline__ u32 next_slot_offset(const Step& step) {
    return slot_offset(stripe.lane, stripe.index, step.slot + stripe.counts[SENDER][step.target] % EDGE_DEPTH);
}

// The phase that the cursor is at.
namespace phase {

__device__ __forceinline__ u32 size() { return stripe.steps[cursor().step].phase_steps; }
__device__ __forceinline__ const Step& step(u32 index) { return stripe.steps[cursor().step + index]; }

// Of the chunk, into every slice.
__device__ __forceinline__ u64 offset() {
    return (u64(cursor().round) * stripe.task.stripes + stripe.index) * stripe.task.chunk_bytes;
}

__device__ __forceinline__ u32 bytes(const Step& step) {
    const u64 at = offset();
    return at < step.bytes ? min(step.bytes - at, u64(stripe.task.chunk_bytes)) : 0;
}

__device__ __forceinline__ Signature signature(const Step& step) {
    const bool is_numbered = stripe.lane.kind == COLLECTIVES && stripe.index == 0;
    return {is_numbered ? number() : 0, step.count & LOW_56, stripe.task.terms};
}

__device__ __forceinline__ u32 find_step_on_edge() {
    u32 found = NO_STEP;
    const u64 at = offset(), peer = 1ull << place();
    const u32 end = role();
    if (end > SENDER || place() >= stripe.lane.ranks) return found;
#pragma unroll 4
    for (u32 index = 0, count = size(); index < count; ++index) {
        // The first chunk is run even if it is empty, for its signature.
        const bool runs = at < step(index).bytes || at == 0;
        if (runs & (step(index).peers[end] & peer) != 0) found = index;
    }
    return found;
}

__device__ __forceinline__ Copy prepare(const Step& step) {
    char* slot = step.peers[SENDER] && !step.loan ? stripe.lane.scratch + next_slot_offset(step) : nullptr;
    char* output = step.flags & WRITES_OUTPUT ? step.output + offset() : nullptr;
    const char* source = step.input + offset();
    if (!(step.flags & READS_INPUT)) source = incoming[__ffsll(step.peers[RECEIVER]) - 1];
    const bool copies = (slot || output) && !(step.flags & (FOLDS | SCALES));
    return {source, {slot ? slot : output, slot ? output : nullptr}, copies ? bytes(step) : 0};
}

__device__ __forceinline__ char* spare_slot() {
    return stripe.lane.scratch + slot_offset(stripe.lane, stripe.index, stripe.lane.slots_per_stripe - 1);
}

// Lists the sources of a step that folds, in rank order.
__device__ __forceinline__ void list_sources(const Step& step) {
    const u32 rank = place();
    const u64 ranks = step.peers[RECEIVER] | u64(step.flags & READS_INPUT) << stripe.lane.rank;
    if (!(ranks >> rank & 1)) return;
    const char* source = incoming[rank];
    if (rank == stripe.lane.rank) source = step.flags & SCALES ? spare_slot() : step.input + offset();
    fold_sources[__popcll(ranks & ((1ull << rank) - 1))] = source;
}

// A phase is all copies, or all steps that only scale, or a single fold.
__device__ __forceinline__ void move_data() {
    const auto type = [] { return DataType(stripe.task.terms >> 8); };
    if (!(step(0).flags & (FOLDS | SCALES))) return copy(moves, size());
    if (step(0).flags & SCALES) {
        const auto scalar = [] {
            const Task& task = stripe.task;
            return task.scalar_bytes ? load_bytes(reinterpret_cast<const char*>(task.scalar), task.scalar_bytes)
                                     : task.scalar;
        };
        for (u32 index = 0; index < size(); ++index) {
            char* sink = step(index).flags & FOLDS ? spare_slot() : moves[index].sinks.first;
            scale(moves[index].source, sink, bytes(step(index)), type(), scalar());
        }
        __syncthreads();
    }
    if (step(0).flags & FOLDS) {
        const u32 count = __popcll(step(0).peers[RECEIVER]) + (step(0).flags & READS_INPUT);
        const u32 divisor = step(0).flags & DIVIDES ? stripe.lane.ranks : 0;
        fold(fold_sources, count, moves[0].sinks, bytes(step(0)), type(), Operator(stripe.task.terms >> 16), divisor);
    }
}

__device__ __forceinline__ void signal() {
    if (step_on_edge[thread()] == NO_STEP) return;
    const Step& own = step(step_on_edge[thread()]);
    if (role() == RECEIVER) release();
    else post(signature(own), outgoing[place()]);
    if (stripe.lane.rings && place() != stripe.lane.rank) ring();
}

__device__ __forceinline__ bool borrows() {
    return role() == RECEIVER && step_on_edge[thread()] != NO_STEP && is_lent[place()];
}

__device__ __forceinline__ Outcome run() {
    // Goes round again only if a loan was revoked, to wait for the failure that is on its way.
    for (bool lost = true; lost;) {
        const u32 mine = step_on_edge[thread()] = find_step_on_edge();
        const Step& own = step(mine == NO_STEP ? 0 : mine);
        const bool receives = role() == RECEIVER;
        const Signature expected = signature(own);
        const u32 length = bytes(own);
        const Outcome outcome = wait(mine != NO_STEP, [&] {
            return receives ? has_message(expected, length) : has_outstanding_at_most(EDGE_DEPTH - 1);
        });
        if (outcome != DONE) return outcome;

        if (role() == PREPARER && place() < size()) moves[place()] = prepare(step(place()));
        if (role() == SENDER) outgoing[place()] = own.loan ? own.loan + offset() : next_slot_offset(own);
        if (role() == WATCHER && step(0).flags & FOLDS) list_sources(step(0));
        if (__syncthreads_or(borrows() && !start_borrowing())) {
            if (borrows()) stop_borrowing();
            continue;
        }
        move_data();
        __syncthreads();
        lost = false;
        if (step_on_edge[thread()] != NO_STEP) {
            fence();
            lost = borrows() && !stop_borrowing();
        }
        lost = __syncthreads_or(lost);
    }
    signal();
    return DONE;
}

}  // namespace phase
