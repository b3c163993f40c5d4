// One end of one edge of the block's stripe. Each function is for the thread that looks after that end.
//
// A message is a header in the receiver's memory that says where the data is. Each of its words carries the low
// byte of the message's number on top, so a header needs no flag after it.
#pragma once

#include "packet.cuh"

constexpr u64 LOW_56 = (1ull << 56) - 1;

struct Header {
    u64 where;  // An offset into a window.
    u64 about;  // The call's number, and above it the window.
    u64 count;
    u64 terms;
    u64 output;  // An address, in an offer.

    // Of message `number`. `where` has a window in its top byte, and an offset.
    __device__ static Header of(u32 number, Signature signature, u64 where, u64 output = 0) {
        const u64 tag = u64(number) << 56;
        return {tag | (where & LOW_56), tag | where >> 56 << 32 | signature.number, tag | signature.count,
                tag | signature.terms, tag | output};
    }

    // Its words may be of different messages. The acquire pairs with the fence before `store`.
    __device__ static Header load(const u64* words) {
        const u64 about = load_relaxed(words + 1), count = load_relaxed(words + 2), terms = load_relaxed(words + 3);
        const u64 output = load_relaxed(words + 4);
        return {load_acquire(words), about, count, terms, output};
    }

    // Whether all of it is of message `number`.
    __device__ bool is_of(u32 number) const {
        const u64 tag = u64(number) << 56;
        return ((where ^ tag) | (about ^ tag) | (count ^ tag) | (terms ^ tag) | (output ^ tag)) <= LOW_56;
    }

    // Whether it has the signature and the window of `other`.
    __device__ bool is_like(Header other) const {
        return about == other.about && count == other.count && terms == other.terms;
    }

    __device__ void store(u64* words) const {
        store_relaxed(words, where);
        store_relaxed(words + 1, about);
        store_relaxed(words + 2, count);
        store_relaxed(words + 3, terms);
        store_relaxed(words + 4, output);
    }
};

// For straight-line code: polls for the message after so many `received` at this `own` end. If it comes with this
// `signature` and lies in its sender's scratch, at an offset of at most `last`, gives that offset.
__device__ __forceinline__ bool await_slot(const Edge& own, u32 received, Signature signature, u32 last, u32 tries,
                                           u64& offset) {
    const Header expected = Header::of(received + 1, signature, 0);
    Header found;
    do found = Header::load(own.inbox[received % EDGE_DEPTH]);
    while (!found.is_of(received + 1) && --tries != 0);
    offset = found.where ^ expected.where;
    return found.is_like(expected) && offset <= last;
}

// Where the data of each peer's current message is, and in which window.
__shared__ const char* incoming[MAX_RANKS];
__shared__ u8 incoming_window[MAX_RANKS];

__device__ __forceinline__ bool is_in_process(u32 peer) { return stripe.in_process >> peer & 1; }

__device__ __forceinline__ bool is_lent(u32 window) { return window != SCRATCH_WINDOW && window < WINDOWS; }

// Fails this rank's calls from now on. The host finds the first report, and tells the peers.
__device__ __forceinline__ void report(Cause cause, Signature expected = {}, Signature found = {}) {
    if (atomicExch(&head_of(stripe.lane).failed, 1) != 0) return;
    Report& filed = *head_of(stripe.lane).directory.report;
    filed.peer = place();
    filed.expected = expected;
    filed.found = found;
    fence();
    store_relaxed(&filed.cause, cause);
}

__device__ __forceinline__ u32 count_message(Role end) {
    const u32 peer = place();
    return stripe.own_ends[peer]->counts[end] = ++stripe.counts[end][peer];
}

// Comes once the message has been read. A barrier is enough, since by then each thread has used all that it loaded.
__device__ __forceinline__ void release(const Lane& lane, u32 index) {
    const u32 received = count_message(RECEIVER);
    if (packet::are_due_for_wiping(received)) packet::wipe(lane, index, received);
    store_relaxed(&stripe.far_ends[place()]->released, received);
}

// Whether the peer's next message is there, and is what `expected` says. A message that is wrong never becomes ready:
// the wait for it ends with the communicator's failure.
__device__ __forceinline__ bool has_header(Signature expected, Header& header) {
    const u32 peer = place(), received = stripe.counts[RECEIVER][peer];
    header = Header::load(stripe.own_ends[peer]->inbox[received % EDGE_DEPTH]);
    if (!header.is_of(received + 1)) return false;

    const Signature found = {u32(header.about), header.count & LOW_56, header.terms & LOW_56};
    if (found.number != expected.number || found.count != expected.count || found.terms != expected.terms) {
        // The first stripe has every edge that the others have, and only it knows the call's number.
        if (stripe.index == 0) report(MISMATCH, expected, found);
        return false;
    }
    incoming_window[peer] = header.about >> 32;
    return true;
}

// The same, and whether it has `bytes` that may be read.
__device__ __forceinline__ bool has_message(Signature expected, u32 bytes) {
    const u32 peer = place();
    const bool revoked = load_relaxed(&stripe.own_ends[peer]->revoked);
    Header header;
    if (!has_header(expected, header)) return false;
    const u32 which = u8(header.about >> 32);
    if (which == OFFER) {
        // Declined. The plan's own message follows.
        release(stripe.lane, stripe.index);
        return false;
    }
    Window window = {reinterpret_cast<u64>(stripe.scratch[peer]), stripe.scratch_bytes};
    if (which != SCRATCH_WINDOW) window = {0, which == PROCESS_WINDOW && is_in_process(peer) ? LOW_56 : 0};
    if (which >= FIRST_REGISTERED_WINDOW && which < WINDOWS) window = head_of(stripe.lane).windows[which][peer];
    if (which == IN_PACKETS) window = packet::unpacked(peer);
    if ((header.where & LOW_56) + bytes > window.bytes) {
        report(UNREADABLE);
        return false;
    }
    incoming[peer] = reinterpret_cast<const char*>(window.base + (header.where & LOW_56));
    return !is_lent(which) || !revoked;
}

// Whether at most `most` messages to the peer are unreleased. Pairs with `release`.
__device__ __forceinline__ bool has_outstanding_at_most(u32 most) {
    const u32 peer = place();
    if (peer == stripe.lane.rank) return true;
    return stripe.counts[SENDER][peer] - load_acquire(&stripe.own_ends[peer]->released) <= most;
}

// `where` has a window in its top byte, and an offset. Comes after a fence, if this kernel has written the data.
__device__ __forceinline__ void post(Signature signature, u64 where, u64 output = 0) {
    const u32 sent = count_message(SENDER);
    if (place() == stripe.lane.rank) return;
    Header::of(sent, signature, where, output).store(stripe.far_ends[place()]->inbox[(sent - 1) % EDGE_DEPTH]);
}

// After a post or a release, lets the peer's stream go on if its stripe wanted that, and wants nothing else. The fences
// pair with those of `leave_wants`, and with those of other ringers.
__device__ __forceinline__ void ring() {
    const Lane& lane = stripe.lane;
    const u32 peer = place(), other_end = role() ^ 1;
    Port& port = port_of(lane, stripe.index, stripe.scratch[peer], lane.kind == COLLECTIVES ? peer : lane.rank);
    Seat& far = port.seats[lane.kind == SENDS];
    full_fence();
    const u32 bell_plus_one = load_relaxed(&far.wants[other_end][lane.rank]);
    if (bell_plus_one == 0 || bell_plus_one > LANES) return;
    // The peer may sleep on, for others. If another of its stripes still lacks this rank, its next run says so again.
    // This comes first, so that it cannot erase the flag of a wait that begins once the want is gone.
    store_relaxed(lack_of(lane, peer, other_end, lane.rank), 0);
    fence();
    store_relaxed(&far.wants[other_end][lane.rank], 0);
    full_fence();
    u32 others = 0;
    for (u32 rank = 0; rank < lane.ranks; ++rank) {
        others |= load_relaxed(&far.wants[RECEIVER][rank]) | load_relaxed(&far.wants[SENDER][rank]);
    }
    if (others == 0) store_relaxed(bell_of(lane, peer, bell_plus_one - 1), 1);
}

// Whether a loan may be read now. A lender in this process that fails then waits for `stop_borrowing`: the fence pairs
// with that of `revoke_loans`. One in another process need not, as we have our own mapping of its buffer.
__device__ __forceinline__ bool start_borrowing() {
    if (!is_in_process(place())) return true;
    store_relaxed(&stripe.far_ends[place()]->borrowing, 1);
    full_fence(scope_of(stripe.lane));
    return !load_relaxed(&stripe.own_ends[place()]->revoked);
}

// Whether the lender left the loan alone while it was read. Comes after a fence.
__device__ __forceinline__ bool stop_borrowing() {
    if (!is_in_process(place())) return !load_relaxed(&stripe.own_ends[place()]->revoked);
    store_relaxed(&stripe.far_ends[place()]->borrowing, 0);
    return true;
}

__device__ __forceinline__ void revoke_loans() {
    store_relaxed(&stripe.far_ends[place()]->revoked, 1);
    full_fence();
    while (is_in_process(place()) && load_acquire(&stripe.own_ends[place()]->borrowing)) {}
}
