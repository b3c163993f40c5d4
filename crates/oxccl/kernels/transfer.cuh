// A block's one chunk of a send or a receive, in straight-line code. Like a collective's shortcut it sends the plan's
// own message. If the peer is late or anything is amiss, it changes nothing, and leaves the chunk to the interpreter.
#pragma once

#include "phase.cuh"

// For the stripe with this `index` of a brief `lane`. Whether it is done.
__device__ __forceinline__ bool transfer(const Lane& lane, u32 index, const Task& task, const Step& step, u32 tries) {
    const bool sends = lane.kind == SENDS;
    const Signature signature = {0, step.count, task.terms};
    // Like the stripe, these are kept out of the registers during the copy.
    __shared__ struct {
        Edge *own, *far;
        u32 count, slot;
    } edge;
    bool stuck = false;
    if (thread() == 0) {
        const Head& head = head_of(lane);
        const u32 offset = index * task.chunk_bytes, bytes = min(u32(step.bytes) - offset, task.chunk_bytes);
        Edge& own = port_of(lane, index, lane.scratch, lane.peer).edges[1];
        char* const far_scratch = head.directory.scratch[lane.peer];
        const u32 count = own.counts[sends ? SENDER : RECEIVER], scratch_bytes = head.directory.scratch_bytes;
        const u32 slot = slot_offset(lane, task, index, count % EDGE_DEPTH);
        const bool failed = load_relaxed(&head.failed);
        if (sends) {
            // Pairs with the release below, and with the interpreter's.
            while ((stuck = count - load_acquire(&own.released) >= EDGE_DEPTH) && --tries != 0) {}
            moves[0] = {step.input + offset, {lane.scratch + slot, nullptr}, bytes};
        } else {
            u64 at;
            stuck = !await_slot(own, count, signature, scratch_bytes - bytes, tries, at);
            moves[0] = {far_scratch + at, {step.output + offset, nullptr}, bytes};
        }
        stuck |= failed;
        edge = {&own, &port_of(lane, index, far_scratch, lane.rank).edges[1], count + 1, slot};
    }
    if (__syncthreads_or(stuck)) return false;
    admit_kernel_behind();

    copy(moves, 1);
    __syncthreads();
    if (thread() != 0) return true;
    edge.own->counts[sends ? SENDER : RECEIVER] = edge.count;
    if (sends) {
        fence(scope_of(lane));
        Header::of(edge.count, signature, edge.slot).store(edge.far->inbox[(edge.count - 1) % EDGE_DEPTH]);
    } else {
        store_relaxed(&edge.far->released, edge.count);
    }
    return true;
}
