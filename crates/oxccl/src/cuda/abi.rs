//! The structures that the kernel shares with the host. `kernels/abi.cuh` has the same, and says what
//! each field means; a test holds the two to the same layout.

use super::ledger::NOTES;
use crate::health::{GPU_LANES, MAX_GPU_RANKS};

pub(super) const THREADS: u32 = 256;

/// A message's data is at an offset into one of its sender's windows.
pub(super) const PROCESS_WINDOW: usize = 1;
pub(super) const FIRST_REGISTERED_WINDOW: usize = 2;
pub(super) const WINDOWS: usize = 128;

pub(super) const RESUMED: u8 = 0;
pub(super) const AFRESH: u8 = 1;
pub(super) const BY_OFFER: u8 = 2;
pub(super) const BY_SLOTS: u8 = 3;
pub(super) const BY_PACKETS: u8 = 4;
pub(super) const BY_TRANSFERS: u8 = 5;

pub(super) const FEW_RANKS: usize = 8;
pub(super) const PACKET_ROW: usize = 2048;
pub(super) const PACKETS_HELD: usize = 8;

pub(super) const COLLECTIVES: u8 = 0;
pub(super) const SENDS: u8 = 1;
pub(super) const RECEIVES: u8 = 2;

pub(super) const READS_INPUT: u8 = 1;
pub(super) const WRITES_OUTPUT: u8 = 2;
pub(super) const FOLDS: u8 = 4;
pub(super) const DIVIDES: u8 = 8;
pub(super) const SCALES: u8 = 16;
pub(super) const FROM_REGISTER: u8 = 32;
pub(super) const TO_REGISTER: u8 = 64;

/// The sizes of the kernels' parameters, in words. A launch takes longer with a larger one.
pub(super) const SHORT_WORDS: usize = Launch::WORDS + Lane::WORDS + Task::WORDS + 2 * Step::WORDS;
pub(super) const SMALL_WORDS: usize = 320;
pub(super) const LARGE_WORDS: usize = 4000;

pub(super) const PORT_BYTES: usize = 640;

/// Made of whole words, with no padding, so that it can be copied as such.
///
/// # Safety
///
/// As said, and aligned to 8 bytes.
pub(super) unsafe trait Words: Sized {
    const WORDS: usize = size_of::<Self>() / 8;

    fn words(&self) -> &[u64] {
        // SAFETY: the trait's promise.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), Self::WORDS) }
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the trait's promise.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

macro_rules! shared_structures {
    ($($(#[$attribute:meta])* $name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            $(#[$attribute])*
            #[derive(Clone, Copy)]
            #[repr(C, align(8))]
            pub(super) struct $name { $(pub $field: $type,)* }

            const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())*);

            // SAFETY: the assertion rules out padding, and the fields are integers.
            unsafe impl Words for $name {}
        )*

        /// C++ assertions that the kernel's structures are laid out like these.
        #[cfg(test)]
        fn layout_assertions() -> String {
            let mut text = String::new();
            $(
                text += &format!("static_assert(sizeof({}) == {});\n", stringify!($name), size_of::<$name>());
                $(text += &format!(
                    "static_assert(__builtin_offsetof({}, {}) == {});\n",
                    stringify!($name), stringify!($field), std::mem::offset_of!($name, $field),
                );)*
            )*
            text
        }
    };
}
pub(super) use shared_structures;

shared_structures! {
    #[derive(Default)]
    Hop {
        input: u64,
        output: u64,
        input_stride: u32,
        output_stride: u32,
        bytes: u32,
        receivers: u8,
        sources: u8,
        folds: u8,
        posting_steps: u8,
    }
    Launch {
        lanes: u16,
        tasks: u16,
        stripes: u16,
        start: u8,
        last: u8,
        hop: Hop,
    }
    Lane {
        scratch: u64,
        slots: u32,
        stripe_bytes: u32,
        is_brief: u16,
        first_task: u16,
        tasks: u16,
        stripes: u16,
        index: u8,
        kind: u8,
        peer: u8,
        rank: u8,
        ranks: u16,
        rings: u8,
        one_gpu: u8,
    }
    Task {
        output: u64,
        output_bytes: u64,
        longest_slice: u64,
        count: u64,
        terms: u64,
        scalar: u64,
        other_calls: u32,
        chunk_bytes: u32,
        slot_bytes: u32,
        unused: u32,
        first_step: u16,
        steps: u16,
        stripes: u16,
        lends: u8,
        scalar_bytes: u8,
    }
    Step {
        input: u64,
        output: u64,
        bytes: u64,
        count: u64,
        peers: [u64; 2],
        loan: u64,
        target: u8,
        slot: u8,
        flags: u8,
        phase_steps: u8,
        place: u8,
        input_width: u8,
        peer_width: u8,
        width: u8,
    }
    Window {
        base: u64,
        bytes: u64,
    }
    Directory {
        failure: u64,
        gone: u64,
        bells: u64,
        lacks: u64,
        status_bytes: u64,
        report: u64,
        ledger: u64,
        in_process: u64,
        scratch_bytes: u64,
        packets: u32,
        packet_bytes: u32,
        registers: u32,
        unused: u32,
        scratch: [u64; MAX_GPU_RANKS],
    }
    Head {
        failed: u32,
        turns: u32,
        skipped: u32,
        unused: u32,
        directory: Directory,
        exits: [u32; GPU_LANES + 1],
        probes: [u32; MAX_GPU_RANKS],
        windows: [[Window; MAX_GPU_RANKS]; WINDOWS],
        notes: [[u64; 4]; NOTES],
    }
}

/// Where the ports start in a rank's scratch.
pub(super) const PORTS: usize = size_of::<Head>().next_multiple_of(128);

/// Checks C++ `source` that includes the kernels' headers.
#[cfg(test)]
pub(super) fn assert_compiles(source: &str) {
    use std::io::Write;
    use std::process::{Command, Stdio};

    let kernels = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/kernels");
    let mut command = Command::new("c++");
    command.args(["-std=c++17", "-fsyntax-only", kernels, "-xc++", "-"]).stdin(Stdio::piped());
    let Ok(mut compiler) = command.spawn() else {
        let _ = writeln!(std::io::stderr(), "SKIPPED: there is no C++ compiler to check the kernel's layouts with");
        return;
    };
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_sees_the_same_layouts_and_constants() {
        let mut source = format!("#include \"abi.cuh\"\n{}", layout_assertions());
        macro_rules! constants {
            ($($name:ident)*) => { $(source += &format!("static_assert({} == {});\n", stringify!($name), $name);)* };
        }
        constants!(THREADS PROCESS_WINDOW FIRST_REGISTERED_WINDOW WINDOWS COLLECTIVES SENDS RECEIVES);
        constants!(READS_INPUT WRITES_OUTPUT FOLDS DIVIDES SCALES SMALL_WORDS LARGE_WORDS PORTS);
        constants!(RESUMED AFRESH BY_OFFER BY_SLOTS BY_PACKETS BY_TRANSFERS FROM_REGISTER TO_REGISTER);
        constants!(SHORT_WORDS FEW_RANKS PACKET_ROW PACKETS_HELD);
        source += &format!("static_assert(ALL_REDUCE == {});\n", oxccl_plan::Kind::AllReduce as u8);
        source += &format!("static_assert(sizeof(Port) == {PORT_BYTES});\n");
        assert_compiles(&source);
    }
}
