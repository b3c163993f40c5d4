// How a block waits for its stripe's peers, and how every such wait ends in a failure. The whole block calls these.
#pragma once

#include "stall.cuh"

enum Outcome : u32 { DONE, BLOCKED, FAILED };

// Whether the block should give up. `missing` says that this thread's peer was not `ready`.
template <class Ready>
__device__ __forceinline__ bool has_failed(bool missing, Ready ready) {
    bool failed = thread() == THREADS - 1 && has_stopped(stripe.lane);
    if (missing && is_gone(stripe.lane, place()) && !ready()) {
        report(GONE);
        failed = true;
    }
    return __syncthreads_or(failed);
}

// Leaves word of what is `missing`, for the peers that bring it to ring the bell. False if it has all come meanwhile.
// The fences pair with those of `ring`.
template <class Ready>
__device__ __forceinline__ bool leave_wants(bool missing, Ready ready) {
    u8* want = has_edge(stripe.lane) ? &seat_of(stripe.lane, stripe.index).wants[role()][place()] : nullptr;
    if (want) {
        store_relaxed(want, missing ? stripe.patience.bell_plus_one : 0);
        full_fence();
        if (missing && ready()) {
            store_relaxed(want, 0);
            full_fence();
        }
    }
    __syncthreads();
    return __syncthreads_or(want && load_relaxed(want));
}

// Waits until every thread that `takes_part` is `ready`, or the stripe's patience has run out.
template <class Ready>
__device__ __forceinline__ Outcome wait(bool takes_part, Ready ready) {
    bool missing = takes_part;
    do {
        // A thread polls by itself: a barrier for each try would slow the polling down.
        for (u32 tries = stripe.patience.tries; missing && tries != 0; --tries) missing = !ready();
        if (!__syncthreads_or(missing)) {
            if (cursor().stalled) end_stall(takes_part);
            return DONE;
        }
    } while (stripe.patience.bell_plus_one && !leave_wants(missing, ready));
    if (stripe.patience.bell_plus_one || stripe.patience.attentive) show_stall(takes_part, missing);
    return stripe.patience.attentive && has_failed(missing, ready) ? FAILED : BLOCKED;
}
