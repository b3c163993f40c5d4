//! Brings a short message's cache lines from other cores ahead of time.

use oxccl_fold::prefetch;

const LINE: usize = 64;

/// The lines of the `bytes` from `start`, less the one that `start` is in. That one has the flag, and it would only be
/// taken to and fro while a peer waits.
#[inline(always)]
fn later_lines(start: *const u8, bytes: usize) -> impl Iterator<Item = *const u8> {
    (LINE - start.addr() % LINE..bytes).step_by(LINE).map(move |offset| start.wrapping_add(offset))
}

/// Asks for the later lines of a message as a write would, so that this core alone has them.
#[inline(always)]
pub(super) fn claim(start: *const u8, bytes: usize) {
    later_lines(start, bytes).for_each(prefetch::for_writing);
}

/// Asks for them as a read would.
#[inline(always)]
pub(super) fn fetch(start: *const u8, bytes: usize) {
    later_lines(start, bytes).for_each(prefetch::for_reading);
}
