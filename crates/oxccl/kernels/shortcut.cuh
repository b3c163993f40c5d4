// The one-step all-reduce in straight-line code. A short call's time goes into instructions, not into memory, and the
// interpreter needs several times as many.
//
// It sends the same messages as the plan, so ranks need not agree on taking it. It only knows how to succeed: if a peer
// is late or anything is amiss, it stops between the plan's steps, and the interpreter goes on from there.
#pragma once

#include "phase.cuh"

// Runs the only task of the only lane, whose two steps post the input and fold everyone's. Each block has one chunk,
// made of aligned vectors. Returns how many of the steps it has done.
__device__ __forceinline__ u32 take_shortcut(const Lane& lane, const Task& task, const Step* steps, u32 tries) {
    const Step &posting = steps[0], &folding = steps[1];
    const u32 peer = thread(), offset = blockIdx.x * task.chunk_bytes;
    const u32 bytes = min(u32(posting.bytes) - offset, task.chunk_bytes);
    const bool is_rank = peer < lane.ranks, is_peer = is_rank && peer != lane.rank;

    // All that can be asked for at once: the first rows of the input, and the state of the edges.
    constexpr u32 ROWS = 4, ROW = THREADS * VECTOR;
    Vector rows[ROWS];
    const auto load_rows = [&](u32 at) {
#pragma unroll
        for (u32 i = 0; i < ROWS; ++i, at += ROW) rows[i] = load_vector_if(at < bytes, posting.input + offset + at);
    };
    load_rows(thread() * VECTOR);
    Head& head = head_of(lane);
    const u32 turn = port_of(lane, blockIdx.x, lane.scratch, posting.target).edges[0].counts[SENDER];
    Edge& own = port_of(lane, blockIdx.x, lane.scratch, is_rank ? peer : 0).edges[0];
    u32 sent = 0, received = 0, calls = 0, scratch_bytes = 0;
    char* far_scratch = nullptr;
    bool stuck = false;
    if (is_rank) {
        sent = own.counts[SENDER], received = own.counts[RECEIVER], calls = head.turns + head.skipped;
        far_scratch = head.directory.scratch[peer], scratch_bytes = head.directory.scratch_bytes;
        const bool failed = load_relaxed(&head.failed);
        // Pairs with the fence before a release.
        stuck = failed | (is_peer & (sent - load_acquire(&own.released) >= EDGE_DEPTH));
    }
    if (__syncthreads_or(stuck)) return 0;

    const u32 slot = slot_offset(lane, blockIdx.x, posting.slot + turn % EDGE_DEPTH);
    for (u32 at = thread() * VECTOR; at < bytes; load_rows(at)) {
#pragma unroll
        for (u32 i = 0; i < ROWS; ++i, at += ROW) store_vector_if(at < bytes, lane.scratch + slot + at, rows[i]);
    }
    __syncthreads();

    Edge& far = port_of(lane, blockIdx.x, far_scratch, lane.rank).edges[0];
    const Signature signature = {blockIdx.x == 0 ? task.other_calls + calls + 1 : 0, posting.count, task.terms};
    const char* source = posting.input + offset;
    if (is_peer) {
        fence();
        Header::of(sent + 1, signature, slot).store(far.inbox[sent % EDGE_DEPTH]);
        const Header expected = Header::of(received + 1, signature, 0);
        do {
            const Header found = Header::load(own.inbox[received % EDGE_DEPTH]);
            const u64 at = found.where ^ expected.where;
            stuck = found.about != expected.about || found.count != expected.count || found.terms != expected.terms ||
                    at > scratch_bytes - bytes;
            source = far_scratch + at;
        } while (stuck && --tries != 0);
    } else if (takes_notes() && blockIdx.x == 0) {
        // This warp is idle while the first one waits.
        const u32 own_turn = head.turns + 1;
        if (thread() == THREADS - 1) stripe.turns = own_turn;
        take_note(head, *head.directory.ledger, own_turn,
                  {task.other_calls + head.skipped + own_turn, task.count, task.terms});
    }
    if (is_rank) {
        own.counts[SENDER] = sent + (posting.peers[SENDER] >> peer & 1);
        fold_sources[peer] = source;
        // What is needed after the fold, which would otherwise be spilled.
        stripe.own_ends[peer] = &own, stripe.far_ends[peer] = &far, stripe.counts[RECEIVER][peer] = received;
    }
    if (__syncthreads_or(stuck)) return 1;

    fold(fold_sources, lane.ranks, {folding.output + offset, nullptr}, bytes, DataType(task.terms >> 8),
         Operator(task.terms >> 16), folding.flags & DIVIDES ? lane.ranks : 0);
    __syncthreads();
    if (thread() < lane.ranks && thread() != lane.rank) {
        fence();
        release();
    }
    if (thread() == THREADS - 1 && blockIdx.x == 0) head_of(lane).turns = stripe.turns;
    return 2;
}
