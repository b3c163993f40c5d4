// How a stripe that has to wait tells the host, whose monitor cannot call CUDA. The whole block calls these.
//
// A lane's stripes share its flags. One that polls sets its own again and again, so it may clear them when it goes on.
// One whose stream waits sets them once, so it clears none: the peers do, in `ring`.
#pragma once

#include "note.cuh"

__device__ __forceinline__ u64 now() {
    u64 nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

__device__ __forceinline__ u8* own_lack() { return lack_of(stripe.lane, stripe.lane.rank, role(), place()); }

// After a long poll, or before the stream waits. `missing` says that this thread's peer was not ready.
__device__ __noinline__ void show_stall(bool takes_part, bool missing) {
    const bool polls = stripe.patience.attentive, is_new = !cursor().stalled, is_first = stripe.index == 0;
    const bool is_collective = stripe.lane.kind == COLLECTIVES;
    cursor().stalled = true;
    if (thread() == THREADS - 1) {
        Stall& stall = stripe.ledger->stalls[stripe.lane.index];
        // In a group, other stripes may have gone ahead to a later call.
        if (is_first || (is_new && !is_collective)) {
            store_relaxed(&stall.call, is_collective ? turn() : stripe.task.count | stripe.task.terms >> 8 << 56);
        }
        if (is_new) store_relaxed(&stall.since, now());
    }
    if (takes_part && polls) {
        // A stripe that stays stalled takes back only its own mark, or the flag would flicker while others lack the peer.
        const u32 mark = 1 + stripe.index % 255;
        if (missing || load_relaxed(own_lack()) == mark) store_relaxed(own_lack(), missing ? mark : 0);
    } else if (takes_part && load_relaxed(&seat_of(stripe.lane, stripe.index).wants[role()][place()])) {
        store_relaxed(own_lack(), 1);
    }
    if (is_first && is_collective && (polls || !is_new) && compares()) examine_peer();
    // A peer may have left because its own, different call was over. That is the cause to report.
    __syncthreads();
}

__device__ __forceinline__ void end_stall(bool takes_part) {
    cursor().stalled = false;
    if (takes_part && !stripe.patience.bell_plus_one) store_relaxed(own_lack(), 0);
}
