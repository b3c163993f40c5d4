//! NCCL's structures that grow from version to version. Each starts with its size, so only that much is touched.

use std::ffi::c_int;

use oxccl::Config;

use crate::failure::{Failure, Outcome};
use crate::pointer::{In, Out, Text};
use crate::request::Event;

const MAGIC: u32 = 0xcafe_beef;
const SIMULATION_MAGIC: u32 = 0x7468_5283;
const UNSET: c_int = c_int::MIN;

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
/// than these two are hints for NCCL's own workings.
pub(crate) fn of_comm(options: In<CommOptions>, blocks_by_default: bool) -> Outcome<(Config, bool)> {
    let (options, mut config) = (Structure::optional(options, "NCCL_CONFIG_INITIALIZER")?, Config::from_env()?);
    let blocks = match options.and_then(|options| options.get(16)).unwrap_or(UNSET) {
        UNSET => blocks_by_default,
        value @ (0 | 1) => value == 1,
        value => return Err(Failure::argument(format!("the configuration's `blocking` is {value}: use 0 or 1"))),
    };
    match options.and_then(|options| options.get::<Text>(32)?.get()) {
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
    if options.get::<Text>(40).and_then(Text::get).is_some() && options.get::<c_int>(48) != Some(0) {
        return Err(Failure::unsupported("`algSelection` for one call; set NCCL_ALGO, or clear `forceAlgSelection`"));
    }
    Ok(options.get(64).unwrap_or(Event::NONE))
}

pub(crate) fn set_estimate(info: Out<SimInfo>, microseconds: f32) -> Outcome {
    Structure::open(info.into_input(), SIMULATION_MAGIC, "NCCL_SIM_INFO_INITIALIZER")?.set(info, 16, microseconds)
}

/// All that is not given here is a feature of the device-side API, and is zero.
pub(crate) fn set_properties(out: Out<Properties>, [rank, ranks, device]: [c_int; 3], name: u64) -> Outcome {
    let properties = Structure::open(out.into_input(), MAGIC, "NCCL_COMM_PROPERTIES_INITIALIZER")?;
    (16..152).try_for_each(|offset| properties.set(out, offset, 0u8))?;
    // NVML's number for the device is not known. Each rank is a team of its own for loads and stores.
    let numbers = [(16, rank), (20, ranks), (24, device), (28, -1), (40, ranks)];
    numbers.into_iter().try_for_each(|(offset, number)| properties.set(out, offset, number))?;
    properties.set(out, 56, name)
}

pub(crate) fn asks_for_encryption(options: In<Encryption>) -> Outcome<bool> {
    Ok(Structure::open(options, MAGIC, "NCCL_ENCRYPTION_CONFIG_INITIALIZER")?.get::<c_int>(16).unwrap_or(0) != 0)
}
