//! Hints that move a cache line ahead of time. They change no memory, and take any address.

use std::arch::asm;

macro_rules! hints {
    ($($(#[$doc:meta])* $name:ident: $x86_64:literal, $aarch64:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(line: *const u8) {
            // SAFETY: a hint never faults. x86-64 CPUs that lack one take it for a no-op.
            unsafe {
                let at = line.addr();
                #[cfg(target_arch = "x86_64")]
                asm!(concat!($x86_64, " [{}]"), in(reg) at, options(readonly, nostack, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                asm!(concat!("prfm ", $aarch64, ", [{}]"), in(reg) at, options(readonly, nostack, preserves_flags));
            }
        }
    )*};
}

hints! {
    /// Asks for a line as a read would.
    for_reading: "prefetcht0", "pldl1keep";
    /// The same, but only as far as the second cache, which can await many more lines than the first.
    for_reading_later: "prefetcht1", "pldl2keep";
    /// Asks for a line as a write would, so that this core alone has it.
    for_writing: "prefetchw", "pstl1keep";
}

/// Moves a line that this core has written to the cache that all share, where the next reader finds it sooner.
#[inline(always)]
pub fn hand_on(line: *const u8) {
    // SAFETY: as for the others.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("cldemote [{}]", in(reg) line.addr(), options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}
