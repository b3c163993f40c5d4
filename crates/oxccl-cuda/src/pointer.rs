//! What the driver knows about an address.

use std::ffi::c_void;

use crate::Result;
use crate::abi::*;
use crate::driver::driver;

/// Where memory that CUDA knows resides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryType {
    /// Pinned or registered host memory.
    Host,
    /// Device memory, managed memory included.
    Device,
}

/// The memory behind an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PointerInfo {
    /// Where it resides.
    pub memory_type: MemoryType,
    /// Whether it migrates between host and devices.
    pub managed: bool,
    /// The device that it was allocated on or registered with, if the driver names one.
    pub ordinal: Option<usize>,
    /// Whether [`ipc_export`](crate::ipc_export) can export it.
    pub ipc_capable: bool,
    /// The start of its allocation; for VMM memory, of its reservation, which may not all be mapped.
    pub range_start: u64,
    /// The length in bytes of that range.
    pub range_size: usize,
}

/// Like [`pointer_info`], but without a driver call if `address` is in the plain allocation that is `known` already.
pub fn pointer_info_beside(address: u64, known: Option<PointerInfo>) -> Result<Option<PointerInfo>> {
    match known {
        Some(info) if info.ipc_capable && address.wrapping_sub(info.range_start) < info.range_size as u64 => Ok(known),
        _ => pointer_info(address),
    }
}

/// Describes `address` with one driver call, or gives `None` if CUDA does not know it. Needs no current context.
pub fn pointer_info(address: u64) -> Result<Option<PointerInfo>> {
    // The flags start at zero, so they read the same whether the driver stores one byte or four.
    let (mut kind, mut managed, mut ipc_capable) = (0u32, 0u32, 0u32);
    let (mut ordinal, mut range_start, mut range_size) = (-1i32, 0u64, 0usize);
    let queries: [(u32, *mut c_void); 6] = [
        (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (&raw mut kind).cast()),
        (CU_POINTER_ATTRIBUTE_IS_MANAGED, (&raw mut managed).cast()),
        (CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (&raw mut ordinal).cast()),
        (CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, (&raw mut ipc_capable).cast()),
        (CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, (&raw mut range_start).cast()),
        (CU_POINTER_ATTRIBUTE_RANGE_SIZE, (&raw mut range_size).cast()),
    ];
    let (mut attributes, mut values) = (queries.map(|query| query.0), queries.map(|query| query.1));
    // SAFETY: each output is a local of its attribute's size, and the address is only looked up.
    unsafe {
        driver()?.cuPointerGetAttributes(
            queries.len() as u32,
            attributes.as_mut_ptr(),
            values.as_mut_ptr(),
            address,
        )?;
    }
    Ok((kind != 0).then(|| PointerInfo {
        memory_type: if kind == CU_MEMORYTYPE_HOST { MemoryType::Host } else { MemoryType::Device },
        managed: managed != 0,
        ordinal: usize::try_from(ordinal).ok(),
        ipc_capable: ipc_capable != 0,
        range_start,
        range_size,
    }))
}
