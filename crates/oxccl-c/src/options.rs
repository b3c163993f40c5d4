//! NCCL's structures that grow from version to version. Each starts with its size, so only that much is touched.

use std::ffi::c_int;

use oxccl::Config;

use crate::failure::{Failure, Outcome};
use crate::pointer::{In, Out, Text};
use crate::request::Event;

const MAGIC: u32 = 0xcafe_beef;
const SIMULATION_MAGIC: u32 = 0x7468_5283;
const UNSET: c_int = c_int::MIN;

/// Where the fields are, in bytes from the start of their structure.
mod offset {
    // `ncclConfig_t`.
    pub const BLOCKING: usize = 16;
    pub const NET_NAME: usize = 32;

    // `ncclCollConfig_t`.
    pub const ALG_SELECTION: usize = 40;
    pub const FORCE_ALG_SELECTION: usize = 48;
    pub const LAUNCH_COMPLETION_EVENT: usize = 64;

    // `ncclSimInfo_t`.
    pub const ESTIMATED_TIME: usize = 16;

    // `ncclCommProperties_t`.
    pub const RANK: usize = 16;
    pub const RANKS: usize = 20;
    pub const DEVICE: usize = 24;
    pub const NVML_DEVICE: usize = 28;
    pub const LOAD_STORE_TEAMS: usize = 40;
    pub const COMM_NAME: usize = 56;
    pub const END_OF_PROPERTIES: usize = 152;

    // `ncclEncryptionConfig_t`.
    pub const ENCRYPTION_MODE: usize = 16;
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Head {
    size: usize,
    magic: u32,
    version: u32,
}

/// `ncclConfig_t`, `ncclCollConfig_t`, `ncclSimInfo_t`, `ncclCommProperties_t` and `ncclEncryptionConfig_t`.
pub(crate) type CommOptions = Head;
pub(crate) type CallOptions = Head;
pub(crate) type SimInfo = Head;
pub(crate) type Properties = Head;
pub(crate) type Encryption = Head;

/// A structure that its initializer has been through.
#[derive(Clone, Copy)]
struct Structure(In<Head>, Head);

impl Structure {
    fn open(pointer: In<Head>, magic: u32, initializer: &str) -> Outcome<Self> {
        match pointer.get("the structure")? {
            head if head.magic == magic && head.size >= size_of::<Head>() => Ok(Self(pointer, head)),
            _ => Err(Failure::argument(format!("the structure was not set up with {initializer}"))),
        }
    }

    fn optional(pointer: In<Head>, initializer: &str) -> Outcome<Option<Self>> {
        pointer.optional().map(|_| Self::open(pointer, MAGIC, initializer)).transpose()
    }

    fn has<T>(self, offset: usize) -> bool {
        offset + size_of::<T>() <= self.1.size
    }

    /// The field at `offset`, if the caller's structure is that long.
    fn get<T: Copy>(self, offset: usize) -> Option<T> {
        // SAFETY: the caller has said how long it is, and NCCL's layouts only grow.
        self.has::<T>(offset).then(|| unsafe { self.0.field(offset) }.optional())?
    }

    fn set<T: Copy>(self, out: Out<Head>, offset: usize, value: T) -> Outcome {
        if self.has::<T>(offset) {
            // SAFETY: as above.
            unsafe { out.place("the structure")?.field(offset) }.set(value);
        }
        Ok(())
    }
}

/// The settings of a new communicator, and whether it blocks. The variables win over `options`, whose fields other
/// than `blocking` and `netName` are hints for NCCL's own workings.
pub(crate) fn of_comm(options: In<CommOptions>, blocks_by_default: bool) -> Outcome<(Config, bool)> {
    let (options, mut config) = (Structure::optional(options, "NCCL_CONFIG_INITIALIZER")?, Config::from_env()?);
    let blocks = match options.and_then(|options| options.get(offset::BLOCKING)).unwrap_or(UNSET) {
        UNSET => blocks_by_default,
        value @ (0 | 1) => value == 1,
        value => return Err(Failure::argument(format!("the configuration's `blocking` is {value}: use 0 or 1"))),
    };
    match options.and_then(|options| options.get::<Text>(offset::NET_NAME)?.get()) {
        Some(name) if name.eq_ignore_ascii_case("socket") => config.rdma = false,
        Some(name) if !name.eq_ignore_ascii_case("ib") => {
            config.warn(&format!("ignoring what only NCCL has: the network plugin {name}"));
        }
        _ => {}
    }
    let blocks = config.blocking.unwrap_or(blocks);
    Ok((config, blocks))
}

/// The event that a call is to record. The other fields are hints, unless they insist on an algorithm.
pub(crate) fn of_call(options: In<CallOptions>) -> Outcome<Event> {
    let Some(options) = Structure::optional(options, "NCCL_COLLCONFIG_INITIALIZER")? else { return Ok(Event::NONE) };
    let names_algorithm = options.get(offset::ALG_SELECTION).and_then(Text::get).is_some();
    if names_algorithm && options.get::<c_int>(offset::FORCE_ALG_SELECTION) != Some(0) {
        return Err(Failure::unsupported("`algSelection` for one call; set NCCL_ALGO, or clear `forceAlgSelection`"));
    }
    Ok(options.get(offset::LAUNCH_COMPLETION_EVENT).unwrap_or(Event::NONE))
}

pub(crate) fn set_estimate(info: Out<SimInfo>, microseconds: f32) -> Outcome {
    let structure = Structure::open(info.into_input(), SIMULATION_MAGIC, "NCCL_SIM_INFO_INITIALIZER")?;
    structure.set(info, offset::ESTIMATED_TIME, microseconds)
}

/// All that is not given here is a feature of the device-side API, and is zero.
pub(crate) fn set_properties(out: Out<Properties>, [rank, ranks, device]: [c_int; 3], name: u64) -> Outcome {
    let properties = Structure::open(out.into_input(), MAGIC, "NCCL_COMM_PROPERTIES_INITIALIZER")?;
    (size_of::<Head>()..offset::END_OF_PROPERTIES).try_for_each(|offset| properties.set(out, offset, 0u8))?;
    properties.set(out, offset::RANK, rank)?;
    properties.set(out, offset::RANKS, ranks)?;
    properties.set(out, offset::DEVICE, device)?;
    // NVML's number for the device is not known. Each rank is a team of its own for loads and stores.
    properties.set::<c_int>(out, offset::NVML_DEVICE, -1)?;
    properties.set(out, offset::LOAD_STORE_TEAMS, ranks)?;
    properties.set(out, offset::COMM_NAME, name)
}

pub(crate) fn asks_for_encryption(options: In<Encryption>) -> Outcome<bool> {
    let options = Structure::open(options, MAGIC, "NCCL_ENCRYPTION_CONFIG_INITIALIZER")?;
    Ok(options.get::<c_int>(offset::ENCRYPTION_MODE).is_some_and(|mode| mode != 0))
}
