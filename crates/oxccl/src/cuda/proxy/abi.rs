//! The structures that the ferry shares with the host. `kernels/ferry_abi.cuh` has the same, and says what
//! each field means; a test holds the two to the same layout.

use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::cuda::abi::{Words, shared_structures};

pub(super) const AREAS: usize = 4096;
pub(super) const STOPPED: u32 = 1;
pub(super) const ANSWER: u32 = 2;
pub(super) const UNEVEN: u64 = 1 << 63;

#[repr(C, align(128))]
pub(super) struct Slot {
    pub asked: AtomicU32,
    pub job: AtomicU32,
    for_the_kernel: [AtomicU64; 2],
    pub scalar: AtomicU64,
    unused: [AtomicU64; 12],
    pub answer: AtomicU32,
}

shared_structures! {
    Launch {
        bell: u64,
        lanes: u16,
        tasks: u16,
        slots: u16,
        first: u8,
        last: u8,
    }
    Lane {
        dock: u64,
        input_bytes: u32,
        output_bytes: u32,
        depth: u16,
        slots: u16,
        first_task: u16,
        tasks: u16,
    }
    Side {
        address: u64,
        bytes: u64,
        stride: u64,
        first_slice: u32,
        slices: u32,
    }
    Task {
        input: Side,
        output: Side,
        chunks: u64,
        scalar: u64,
        piece: u32,
        job: u32,
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;
    use crate::cuda::abi::{LARGE_WORDS, SMALL_WORDS, assert_compiles};

    #[test]
    fn the_ferry_sees_the_same_layouts_and_constants() {
        let mut source = format!("#include \"ferry_abi.cuh\"\n{}", layout_assertions());
        for (expression, value) in [
            ("AREAS", AREAS),
            ("STOPPED", STOPPED as usize),
            ("ANSWER", ANSWER as usize),
            ("UNEVEN", UNEVEN as usize),
            ("SMALL_WORDS", SMALL_WORDS),
            ("LARGE_WORDS", LARGE_WORDS),
            ("sizeof(Slot)", size_of::<Slot>()),
            ("__builtin_offsetof(Slot, asked)", offset_of!(Slot, asked)),
            ("__builtin_offsetof(Slot, job)", offset_of!(Slot, job)),
            ("__builtin_offsetof(Slot, scalar)", offset_of!(Slot, scalar)),
            ("__builtin_offsetof(Slot, answer)", offset_of!(Slot, answer)),
        ] {
            source += &format!("static_assert({expression} == {value}ull);\n");
        }
        assert_compiles(&source);
    }
}
