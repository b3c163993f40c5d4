//! Moves a short message's cache lines between cores ahead of time.

use oxccl_fold::prefetch;

pub(super) const LINE: usize = 64;

/// The lines that begin within the `bytes` from `start`. Data that shares a line with its flag starts after that, and
/// the flag's line would only be taken to and fro while a peer waits.
#[inline(always)]
fn lines(start: *const u8, bytes: usize) -> impl Iterator<Item = *const u8> {
    (start.addr().wrapping_neg() % LINE..bytes).step_by(LINE).map(move |offset| start.wrapping_add(offset))
}

/// Asks for the lines of a message as a write would, so that this core alone has them.
#[inline(always)]
pub(super) fn claim(start: *const u8, bytes: usize) {
    lines(start, bytes).for_each(prefetch::for_writing);
}

/// Asks for them as a read would.
#[inline(always)]
pub(super) fn fetch(start: *const u8, bytes: usize) {
    lines(start, bytes).for_each(prefetch::for_reading);
}

/// Puts them where another core finds them sooner.
#[inline(always)]
pub(super) fn hand_on(start: *const u8, bytes: usize) {
    lines(start, bytes).for_each(prefetch::hand_on);
}
