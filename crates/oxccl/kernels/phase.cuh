// One phase of the stripe's task, for one chunk: wait for all its edges, move all its data, then signal on them.
#pragma once

#include "copy.cuh"
#include "wait.cuh"
#include "wide.cuh"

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
    const u32 slot = step.slot + stripe.counts[SENDER][step.target] % EDGE_DEPTH;
    return slot_offset(stripe.lane, stripe.task, stripe.index, slot);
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

// Of a bundle, this finds the step that is last in the message.
__device__ __forceinline__ u32 find_step_on_edge() {
    u32 found = NO_STEP;
    const u64 at = offset(), peer = 1ull << place();
    const u32 end = role();
    if (end > SENDER || place() >= stripe.lane.ranks) return found;
    // The first chunk is run even if it is empty, for its signature. In an all-reduce so is each stripe's first, since
    // it answers an offer.
    const bool always_runs = at == 0 || (cursor().round == 0 && u8(stripe.task.terms) == ALL_REDUCE);
#pragma unroll 4
    for (u32 index = 0, count = size(); index < count; ++index) {
        const bool runs = at < step(index).bytes || always_runs;
        if (runs & (step(index).peers[end] & peer) != 0) found = index;
    }
    return found;
}

__device__ __forceinline__ u32 into_message(const Step& step) { return step.place * stripe.task.chunk_bytes; }

__device__ __forceinline__ const char* input_of(const Step& step) {
    return step.flags & FROM_REGISTER ? stripe.registers + reinterpret_cast<u64>(step.input) : step.input + offset();
}

__device__ __forceinline__ char* output_of(const Step& step) {
    return step.flags & TO_REGISTER ? stripe.registers + reinterpret_cast<u64>(step.output) : step.output + offset();
}

// For a step that has one sender.
__device__ __forceinline__ const char* message_to(const Step& step) {
    return incoming[__ffsll(step.peers[RECEIVER]) - 1] + into_message(step);
}

__device__ __forceinline__ Copy prepare(const Step& step) {
    const bool fills_slot = step.peers[SENDER] && !step.loan;
    char* slot = fills_slot ? stripe.lane.scratch + next_slot_offset(step) + into_message(step) : nullptr;
    char* output = step.flags & WRITES_OUTPUT ? output_of(step) : nullptr;
    const char* source = step.flags & READS_INPUT ? input_of(step) : message_to(step);
    const bool copies = (slot || output) && !(step.flags & (FOLDS | SCALES));
    return {source, {slot ? slot : output, slot ? output : nullptr}, copies ? bytes(step) * step.width : 0,
            step.peers[SENDER] == 0};
}

__device__ __forceinline__ const char* folded_input(const Step& step) {
    return step.flags & SCALES ? stripe.registers : input_of(step);
}

// Lists the sources of a step that folds, in rank order. Two give the same bits either way round.
__device__ __forceinline__ void list_sources(const Step& step) {
    const u32 rank = place();
    const u64 ranks = step.peers[RECEIVER] | u64(step.flags & READS_INPUT) << stripe.lane.rank;
    if (!(ranks >> rank & 1)) return;
    const char* source = rank == stripe.lane.rank ? folded_input(step) : incoming[rank] + into_message(step);
    fold_sources[__popcll(ranks & ((1ull << rank) - 1))] = source;
}

__device__ __forceinline__ void scale_input(const Step& step, char* sink) {
    const Task& task = stripe.task;
    const char* const on_gpu = reinterpret_cast<const char*>(task.scalar);
    const u64 scalar = task.scalar_bytes ? load_bytes(on_gpu, task.scalar_bytes) : task.scalar;
    scale(input_of(step), sink, bytes(step), type_of(task), scalar);
}

__device__ __forceinline__ void fold_step(const Step& step, const Sinks& sinks) {
    const u32 divisor = step.flags & DIVIDES ? stripe.lane.ranks : 0;
    if ((step.input_width | step.peer_width | step.width) != 1) {
        return fold_wide({folded_input(step), step.input_width != 1}, {message_to(step), step.peer_width != 1}, sinks,
                         step.width != 1, bytes(step), type_of(stripe.task), operator_of(stripe.task), divisor);
    }
    const u32 count = __popcll(step.peers[RECEIVER]) + (step.flags & READS_INPUT);
    fold(fold_sources, count, sinks, bytes(step), type_of(stripe.task), operator_of(stripe.task), divisor);
}

// Either all steps of a phase fold, or none does. Folds run one after another.
__device__ __forceinline__ void move_data() {
    if (!(step(0).flags & FOLDS)) {
        copy(moves, size());
        if (operator_of(stripe.task) != PRE_MUL_SUM) return;
    }
    // Like the cursor, this is kept out of the registers.
    __shared__ u8 indices[THREADS];
    const auto index = []() -> u8& { return indices[thread()]; };
    for (index() = 0; index() < size(); ++index()) {
        if (!(step(index()).flags & FOLDS)) {
            if (step(index()).flags & SCALES) scale_input(step(index()), moves[index()].sinks.first);
            continue;
        }
        if (index() != 0 || step(index()).flags & SCALES) {
            __syncthreads();
            if (role() == WATCHER) list_sources(step(index()));
            if (step(index()).flags & SCALES) scale_input(step(index()), stripe.registers);
            __syncthreads();
        }
        fold_step(step(index()), moves[index()].sinks);
    }
}

// Unpacks the phase's messages that came in packets. False if the communicator has failed meanwhile.
__device__ __forceinline__ bool unpack() {
    bool whole = true;
    for (u32 peer = 0; peer < stripe.lane.ranks; ++peer) {
        if (step_on_edge[peer] == NO_STEP || incoming_window[peer] != IN_PACKETS) continue;
        whole &= packet::unpack(peer, bytes(step(step_on_edge[peer])));
    }
    return __syncthreads_and(whole);
}

__device__ __forceinline__ void signal() {
    if (step_on_edge[thread()] == NO_STEP) return;
    const Step& own = step(step_on_edge[thread()]);
    if (role() == RECEIVER) release(stripe.lane, stripe.index);
    else post(signature(own), outgoing[place()]);
    if (stripe.lane.rings && place() != stripe.lane.rank) ring();
}

__device__ __forceinline__ bool has_received() { return role() == RECEIVER && step_on_edge[thread()] != NO_STEP; }
__device__ __forceinline__ bool borrows() { return has_received() && is_lent(incoming_window[place()]); }

__device__ __forceinline__ Outcome run() {
    // Goes round again only if a loan was revoked, to wait for the failure that is on its way.
    for (bool lost = true; lost;) {
        const u32 mine = step_on_edge[thread()] = find_step_on_edge();
        const Step& own = step(mine == NO_STEP ? 0 : mine);
        const bool receives = role() == RECEIVER;
        const Signature expected = signature(own);
        const u32 length = into_message(own) + bytes(own) * own.peer_width;
        const Outcome outcome = wait(mine != NO_STEP, [&] {
            return receives ? has_message(expected, length) : has_outstanding_at_most(EDGE_DEPTH - 1);
        });
        if (outcome != DONE) return outcome;
        if (__syncthreads_or(has_received() && incoming_window[place()] == IN_PACKETS) && !unpack()) return FAILED;

        if (role() == PREPARER && place() < size()) moves[place()] = prepare(step(place()));
        // Even an empty chunk must lie within the loan's window.
        const u64 into_loan = min(offset(), own.bytes);
        if (role() == SENDER) outgoing[place()] = own.loan ? own.loan + into_loan : next_slot_offset(own);
        if (role() == WATCHER && step(0).flags & FOLDS) list_sources(step(0));
        if (__syncthreads_or(borrows() && !start_borrowing())) {
            if (borrows()) stop_borrowing();
            continue;
        }
        move_data();
        __syncthreads();
        lost = false;
        if (borrows() || (role() == SENDER && step_on_edge[thread()] != NO_STEP)) {
            fence(scope_of(stripe.lane));
            lost = borrows() && !stop_borrowing();
        }
        lost = __syncthreads_or(lost);
    }
    signal();
    return DONE;
}

}  // namespace phase
