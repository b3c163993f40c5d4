// A long sum among the ranks of one process, in one pass: each block folds its part straight from all inputs into all
// outputs.
//
// Whether a rank's buffers allow that is known only to it. So it sends each peer an *offer* of them, ahead of the plan.
// Each rank sees every other's first message, and so all find the same: either all have offered, or they run the plan,
// whose waits decline the offers. The release of an offer that was taken says that the part has been written.
#pragma once

#include "phase.cuh"

namespace offer {

__shared__ char* outputs[FEW_RANKS];

__device__ __forceinline__ bool has_peer() { return has_edge(stripe.lane) && place() != stripe.lane.rank; }

// The first step has the same slice of both buffers.
__device__ __forceinline__ u64 input() {
    return reinterpret_cast<u64>(stripe.steps[0].input) - (stripe.steps[0].output - stripe.task.output);
}

// Sends the offers, and waits for the peers' first messages. If that is DONE, it borrows from all peers.
__device__ __forceinline__ Outcome exchange() {
    const Signature signature = phase::signature(stripe.steps[0]);
    bool has_offered = false;
    const auto ready = [&] {
        if (role() == RECEIVER) {
            Header header;
            if (!has_header(signature, header)) return false;
            fold_sources[place()] = reinterpret_cast<const char*>(header.where & LOW_56);
            outputs[place()] = reinterpret_cast<char*>(header.output & LOW_56);
            return true;
        }
        if (!has_offered) {
            if (!has_outstanding_at_most(EDGE_DEPTH - 1)) return false;
            post(signature, u64(OFFER) << 56 | input(), reinterpret_cast<u64>(stripe.task.output));
            has_offered = true;
        }
        // Borrowing takes about as long as the peer's offer does to come, so it starts now.
        if (start_borrowing()) return true;
        stop_borrowing();
        return false;
    };
    Outcome outcome;
    do {
        outcome = wait(has_peer(), ready);
        if (outcome == DONE) break;
        if (has_peer() && role() == SENDER) stop_borrowing();
        tell_host();
    } while (outcome == BLOCKED);
    return outcome;
}

// Runs before the only task, which is an all-reduce of aligned vectors that `folding::sum` can fold, in a block that
// stays with its stripe. If all ranks offer, it moves the cursor past the plan. False if the call has failed.
__device__ __forceinline__ bool make() {
    if (exchange() == FAILED) return false;
    const Lane& lane = stripe.lane;
    const bool has_offer = has_peer() && incoming_window[place()] == OFFER;
    const bool is_taken = __syncthreads_and(has_offer || !has_peer());
    if (is_taken) {
        if (thread() < lane.ranks) {
            const u64 start = (u64(lane.rank) * stripe.task.stripes + stripe.index) * stripe.task.scalar;
            const bool is_own = thread() == lane.rank;
            fold_sources[thread()] = (is_own ? reinterpret_cast<const char*>(input()) : fold_sources[thread()]) + start;
            outputs[thread()] = (is_own ? stripe.task.output : outputs[thread()]) + start;
        }
        __syncthreads();
        const u64 start = min(u64(outputs[lane.rank] - stripe.task.output), stripe.task.output_bytes);
        const u32 bytes = min(stripe.task.output_bytes - start, stripe.task.scalar);
        const u32 divisor = operator_of(stripe.task) == AVG ? lane.ranks : 0;
        folding::sum<char* const*>(fold_sources, lane.ranks, outputs, {0, bytes}, type_of(stripe.task), divisor);
        __syncthreads();
        cursor().round = ~0u;
    } else {
        tell_host();
    }
    if (has_peer() && role() == RECEIVER) {
        if (is_taken) fence(scope_of(lane));
        stop_borrowing();
        if (is_taken) release(lane, stripe.index);
    }
    return true;
}

}  // namespace offer
