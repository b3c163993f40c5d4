// Collectives of one hop in straight-line code. A short call's time goes into instructions and fences, not into memory,
// and the interpreter needs several times as many.
//
// A shortcut sends the plan's messages, so ranks need not agree on taking it. It only knows how to succeed: if a peer
// is late or anything is amiss, it stops between the plan's phases, and the interpreter goes on from there.
//
// Each runs the only task of the only lane, which posts from its input and then folds or copies what has come. Each
// block has one chunk, made of aligned vectors. It returns how many of the steps it has done, or ALL_STEPS.
#pragma once

#include "phase.cuh"

constexpr u32 ALL_STEPS = 255;

namespace shortcut {

// For an all-reduce of any type and operator.
__device__ __forceinline__ u32 by_slots(const Lane& lane, const Task& task, const Step* steps, u32 tries) {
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
        // Pairs with `release`.
        stuck = failed | (is_peer & (sent - load_acquire(&own.released) >= EDGE_DEPTH));
    }
    if (__syncthreads_or(stuck)) return 0;

    const u32 slot = slot_offset(lane, task, blockIdx.x, posting.slot + turn % EDGE_DEPTH);
    for (u32 at = thread() * VECTOR; at < bytes; load_rows(at)) {
#pragma unroll
        for (u32 i = 0; i < ROWS; ++i, at += ROW) store_vector_if(at < bytes, lane.scratch + slot + at, rows[i]);
    }
    __syncthreads();

    Edge& far = port_of(lane, blockIdx.x, far_scratch, lane.rank).edges[0];
    const Signature signature = {blockIdx.x == 0 ? task.other_calls + calls + 1 : 0, posting.count, task.terms};
    const char* source = posting.input + offset;
    __shared__ struct {
        Ledger* ledger;
        u32 turn, number;
    } noted;
    if (is_peer) {
        fence(scope_of(lane));
        Header::of(sent + 1, signature, slot).store(far.inbox[sent % EDGE_DEPTH]);
        u64 at;
        stuck = !await_slot(own, received, signature, scratch_bytes - bytes, tries, at);
        source = far_scratch + at;
    } else if (takes_notes() && blockIdx.x == 0) {
        // This warp is idle while the first one waits.
        const u32 own_turn = head.turns + 1;
        const u32 number = task.other_calls + head.skipped + own_turn;
        if (thread() == THREADS - 1) noted = {head.directory.ledger, own_turn, number};
        take_note(head.notes, own_turn, {number, task.count, task.terms});
    }
    if (is_rank) {
        own.counts[SENDER] = sent + (posting.peers[SENDER] >> peer & 1);
        fold_sources[peer] = source;
        // What is needed after the fold, which would otherwise be spilled.
        stripe.own_ends[peer] = &own, stripe.far_ends[peer] = &far, stripe.counts[RECEIVER][peer] = received;
    }
    if (__syncthreads_or(stuck)) return 1;
    admit_kernel_behind();

    fold(fold_sources, lane.ranks, {folding.output + offset, nullptr}, bytes, type_of(task), operator_of(task),
         folding.flags & DIVIDES ? lane.ranks : 0);
    __syncthreads();
    if (thread() < lane.ranks && thread() != lane.rank) release(lane, blockIdx.x);
    if (blockIdx.x != 0) return ALL_STEPS;
    if (takes_notes()) take_note(noted.ledger->notes, noted.turn, {noted.number, task.count, task.terms});
    if (thread() == THREADS - 1) head_of(lane).turns = noted.turn;
    return ALL_STEPS;
}

// For copies, and for what `folding::sum` folds, among more than WIDTH / 2 and at most WIDTH ranks. A thread holds all
// its packets, and reads all its input before it writes any output.
template <u32 WIDTH>
__device__ __forceinline__ u32 by_packets(const Lane& lane, const Task& task, const Hop& hop, u32 tries) {
    using packet::DATA;
    constexpr u32 ROWS = PACKETS_HELD / WIDTH;
    const u32 offset = blockIdx.x * task.chunk_bytes, at = thread() * DATA;
    const u32 bytes = min(hop.bytes - offset, task.chunk_bytes);
    const u32 own_part = hop.sources & 1 << lane.rank, senders = hop.sources ^ own_part;
    // Whether a rank among `ranks` has the thread's packet `i`.
    const auto has = [&](u32 ranks, u32 i) { return ranks >> i % WIDTH & 1 && at + i / WIDTH * PACKET_ROW < bytes; };
    const auto place_of = [&](u32 i, u32 stride) { return i % WIDTH * stride + offset + at + i / WIDTH * PACKET_ROW; };

    // Zeros stand in for the ranks that are missing from a fold.
    const u32 zeros = type_of(task) == F32 ? folding::ZEROS<element::Single> : folding::ZEROS<element::Half>;
    u64 parts[PACKETS_HELD];
#pragma unroll
    for (u32 i = 0; i < PACKETS_HELD; ++i) {
        const char* const part = hop.input + place_of(i, hop.input_stride);
        parts[i] = packet::load_data_if(has(hop.receivers | own_part, i), part, zeros);
    }
    // For each end of each edge: where the packets lie, and their flag.
    __shared__ char* packets[2][WIDTH];
    __shared__ u32 flags[2][WIDTH];
    Head& head = head_of(lane);
    const u32 peer = thread(), own_bit = peer < WIDTH ? 1 << peer : 0;
    const bool sends = hop.receivers & own_bit, receives = senders & own_bit, notes = takes_notes() && blockIdx.x == 0;
    u32 turn = 0, number = 0, sent = 0;
    Ledger* ledger = nullptr;
    bool stuck = false;
    if (sends || receives || notes) {
        turn = head.turns + 1, ledger = head.directory.ledger;
        if (blockIdx.x == 0) number = task.other_calls + head.skipped + turn;
    }
    if (sends || receives) {
        Edge& own = port_of(lane, blockIdx.x, lane.scratch, peer).edges[0];
        char* const far_scratch = head.directory.scratch[peer];
        const u32 received = own.counts[RECEIVER];
        sent = own.counts[SENDER];
        packets[SENDER][peer] = far_scratch + packet::offset_of(lane, blockIdx.x, lane.rank, peer, sent + 1);
        packets[RECEIVER][peer] = lane.scratch + packet::offset_of(lane, blockIdx.x, peer, lane.rank, received + 1);
        const bool failed = load_relaxed(&head.failed);
        // A rank that only sends runs ahead until the edge is full.
        for (u32 left = tries; (stuck = sends & (sent - load_relaxed(&own.released) >= EDGE_DEPTH)) && --left != 0;) {}
        stuck |= failed;
        flags[SENDER][peer] = packet::flag_of(sent + 1), flags[RECEIVER][peer] = packet::flag_of(received + 1);
        stripe.own_ends[peer] = &own, stripe.counts[RECEIVER][peer] = received;
        stripe.far_ends[peer] = &port_of(lane, blockIdx.x, far_scratch, lane.rank).edges[0];
    }
    if (__syncthreads_or(stuck)) return 0;

    packet::Packet held[PACKETS_HELD];
    u32 missing = 0;
#pragma unroll
    for (u32 i = 0; i < PACKETS_HELD; ++i) {
        const u32 row = i / WIDTH, rank = i % WIDTH;
        held[i] = {u32(parts[i]), parts[i] >> 32};
        missing |= u32(has(senders, i)) << i;
        if (!has(hop.receivers, i)) continue;
        packet::store(packets[SENDER][rank] + 2 * (at + row * PACKET_ROW), parts[i], flags[SENDER][rank]);
    }
    const auto header = [&](u32 message) {
        return Header::of(message, {number, task.count, task.terms}, u64(IN_PACKETS) << 56);
    };
    // A header promises that its packets are on their way.
    __syncthreads();
    if (sends) {
        header(sent + 1).store(stripe.far_ends[peer]->inbox[sent % EDGE_DEPTH]);
        stripe.own_ends[peer]->counts[SENDER] = sent + 1;
    }
    if (notes) {
        take_note(head.notes, turn, {number, task.count, task.terms});
        take_note(ledger->notes, turn, {number, task.count, task.terms});
    }

    for (bool lacks_header = receives, is_amiss = false;;) {
#pragma unroll
        for (u32 i = 0; i < PACKETS_HELD; ++i) {
            held[i].load_if(missing >> i & 1, packets[RECEIVER][i % WIDTH] + 2 * (at + i / WIDTH * PACKET_ROW));
        }
        if (lacks_header) {
            const u32 received = stripe.counts[RECEIVER][peer];
            const Header found = Header::load(stripe.own_ends[peer]->inbox[received % EDGE_DEPTH]);
            lacks_header = !found.is_like(header(received + 1));
            is_amiss = lacks_header && found.is_of(received + 1);
        }
#pragma unroll
        for (u32 i = 0; i < PACKETS_HELD; ++i) missing &= ~(u32(held[i].has(flags[RECEIVER][i % WIDTH])) << i);
        if (!__syncthreads_or(missing != 0 || lacks_header)) break;
        if (__syncthreads_or(is_amiss) || --tries == 0) return hop.posting_steps;
    }
    admit_kernel_behind();

    if (hop.folds) {
        const float factor = folding::reciprocal(operator_of(task) == AVG ? lane.ranks : 0);
        folding::with_summed_format(type_of(task), [&](auto format) {
#pragma unroll
            for (u32 first = 0; first < ROWS * WIDTH; first += WIDTH) {
                if (!has(1, first)) return;
                const auto sum = [&](u32 half) {
                    const auto word = [&](u32 rank) { return u32(held[first + rank].halves[half]); };
                    return folding::sum_words<decltype(format), WIDTH>(word, factor);
                };
                store_bytes(hop.output + place_of(first, 0), DATA, u64(sum(1)) << 32 | sum(0));
            }
        });
    } else {
#pragma unroll
        for (u32 i = 0; i < PACKETS_HELD; ++i) {
            if (has(hop.sources, i)) store_bytes(hop.output + place_of(i, hop.output_stride), DATA, held[i].data());
        }
    }
    if (receives) release(lane, blockIdx.x);
    if (notes && thread() == THREADS - 1) head.turns = turn;
    // If another block fails, the output is filled as soon as this one has left.
    __syncthreads();
    return ALL_STEPS;
}

__device__ __forceinline__ u32 take(const Launch& launch, u32 tries) {
    // With one lane and one task, all three are at known places.
    const Lane& lane = *reinterpret_cast<const Lane*>(&launch + 1);
    const Task& task = *reinterpret_cast<const Task*>(&lane + 1);
    if (launch.start == BY_SLOTS) return by_slots(lane, task, reinterpret_cast<const Step*>(&task + 1), tries);
    if (launch.start != BY_PACKETS) return 0;
    if (lane.ranks == 2) return by_packets<2>(lane, task, launch.hop, tries);
    if (lane.ranks <= 4) return by_packets<4>(lane, task, launch.hop, tries);
    return by_packets<8>(lane, task, launch.hop, tries);
}

}  // namespace shortcut
