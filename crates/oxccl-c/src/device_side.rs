//! What only NCCL has: the device-side API, one-sided calls and its registry of parameters. These fail, and look at no
//! argument. Only the teams, which cannot fail, are described.

use std::ffi::c_int;

use crate::entry::Answer;
use crate::failure::{Code, Failure, Outcome};
use crate::group;
use crate::handles::Handle;

/// `ncclTeam_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Team {
    ranks: c_int,
    rank: c_int,
    stride: c_int,
}

impl Answer for Team {
    type Raw = Self;

    fn raw(self) -> Self {
        self
    }

    fn failed(_: Code) -> Self {
        Self::default()
    }
}

impl Team {
    fn world(comm: Handle) -> Outcome<Self> {
        comm.find().map(|comm| Self { ranks: comm.size as c_int, rank: comm.rank as c_int, stride: 1 })
    }

    /// A client's kernels reach no other rank's memory.
    fn alone(comm: Handle) -> Outcome<Self> {
        comm.find().map(|_| Self { ranks: 1, rank: 0, stride: 1 })
    }

    /// The number in this team of `rank` of `other`.
    fn translate(self, other: Self, rank: c_int) -> c_int {
        self.rank.wrapping_add(rank.wrapping_sub(other.rank).wrapping_mul(other.stride))
    }
}

entries! {
    ["nccl", "pnccl"]
    fn TeamWorld(comm: Handle) -> Team { Team::world(comm) }
    fn TeamRail(comm: Handle) -> Team { Team::world(comm) }
    fn TeamLsa(comm: Handle) -> Team { Team::alone(comm) }
    fn TeamCft(comm: Handle) -> Team { Team::alone(comm) }
    fn TeamCftMultimem(comm: Handle) -> Team { Team::alone(comm) }
    fn TeamRankToWorld(comm: Handle, team: Team, rank: c_int) -> c_int { Ok(Team::world(comm)?.translate(team, rank)) }
    fn TeamRankToLsa(comm: Handle, team: Team, rank: c_int) -> c_int { Ok(Team::alone(comm)?.translate(team, rank)) }
    fn LLA2ACalcSlots() -> c_int { Err(Failure::unsupported("device-side API")) }
}

macro_rules! unsupported {
    ($what:literal, $fail:expr, $($name:ident)*) => {
        entries! { ["nccl", "pnccl"] $(fn $name() -> () { $fail(Failure::unsupported($what)) })* }
    };
}

unsupported! {
    "device-side API", Err,
    DevCommCreate DevCommDestroy GetCftDeviceLeInfo GetLsaDevicePointer GetLsaMultimemDevicePointer
    GetMultimemDeviceLeInfo GetMultimemDevicePointer GetPeerDeviceLeInfo GetPeerDevicePointer
    GinBarrierCreateRequirement GinInboxA2ACreateRequirement GinOutboxCreateRequirement LLA2ACreateRequirement
    LsaBarrierCreateRequirement
}

unsupported! { "one-sided calls", |failure| group::member(|| Err(failure)), PutSignal Signal WaitSignal }

unsupported! {
    "registry of parameters", Err,
    ParamBind ParamDumpAll ParamGet ParamGetAllParameterKeys ParamGetI8 ParamGetI16 ParamGetI32 ParamGetI64
    ParamGetParameter ParamGetStr ParamGetU8 ParamGetU16 ParamGetU32 ParamGetU64
}
